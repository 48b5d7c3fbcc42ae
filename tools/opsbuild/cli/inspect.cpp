#include <fmt/format.h>

#include "cli/commands.hpp"
#include "pipeline/inspection.hpp"
#include "support/console.hpp"
#include "support/glob.hpp"
#include "support/json.hpp"

namespace opsbuild {
namespace {

std::string inspection_text(const Inspection& inspection, const Platform& platform) {
  constexpr size_t kShownSymbols = 30;
  std::string text;
  const auto line = [&](const std::string& label, const std::string& value) {
    if (!value.empty()) text += fmt::format("{:.<20} {}\n", label + " ", value);
  };
  const Elf& elf = inspection.elf;
  line("file", inspection.file);
  line("processor", elf.family);
  line("soname", elf.soname);
  line("python module", join(python_modules(elf), ", "));
  line("needs glibc", highest_needed_version(elf, "GLIBC_"));
  line("needs GLIBCXX", highest_needed_version(elf, "GLIBCXX_"));
  for (const auto& [name, path] : inspection.linkage.needed)
    line("needs", name + " => " + (path.empty() ? "NOT FOUND" : path.string()));
  const Strings& missing = inspection.linkage.missing_symbols;
  for (size_t i = 0; i < std::min(missing.size(), kShownSymbols); ++i) line("missing symbol", demangle(missing[i]));
  if (missing.size() > kShownSymbols)
    line("missing symbol", fmt::format("and {} more; --json has all", missing.size() - kShownSymbols));
  line("operators", join(inspection.operators, ", "));
  line("GPU code", join(inspection.gpu_archs, " "));
  if (const std::optional<TorchNote>& note = inspection.note) {
    line("built against", fmt::format("torch {} (build {}), {}, _GLIBCXX_USE_CXX11_ABI={:d}", note->version,
                                      note->build_id.substr(0, 12),
                                      note->cuda.empty() ? "no CUDA" : "CUDA " + note->cuda, note->cxx11_abi));
  }
  line("loads", fmt::format("{}, with torch {}", inspection.loads ? "yes" : "no", platform.torch.version));
  if (inspection.loads && inspection.problem) line("works", "no: " + inspection.problem->cause);
  return text;
}

Json inspection_json(const Inspection& inspection) {
  Json needs = Json::array();
  for (const auto& [name, path] : inspection.linkage.needed)
    needs.push_back({{"name", name}, {"path", text_or_null(path)}});
  Strings missing;
  for (const std::string& symbol : inspection.linkage.missing_symbols) missing.push_back(demangle(symbol));
  Json torch;
  if (const std::optional<TorchNote>& note = inspection.note) {
    torch = {{"version", note->version},
             {"build", note->build_id},
             {"cuda", text_or_null(note->cuda)},
             {"cxx11_abi", note->cxx11_abi}};
  }
  return with_problem<Json>({{"file", inspection.file.string()},
                             {"loads", inspection.loads},
                             {"family", text_or_null(inspection.elf.family)},
                             {"glibc", text_or_null(highest_needed_version(inspection.elf, "GLIBC_"))},
                             {"glibcxx", text_or_null(highest_needed_version(inspection.elf, "GLIBCXX_"))},
                             {"modules", python_modules(inspection.elf)},
                             {"needs", needs},
                             {"missing_symbols", missing},
                             {"operators", inspection.operators},
                             {"gpu_archs", inspection.gpu_archs},
                             {"built_against", torch}},
                            inspection.problem);
}

// What one word of the command line names.
struct Thing {
  enum class Sort { library, folder, wheel, package };

  Sort sort;
  std::string name;  // its path, or the package's name
  std::vector<Inspection> libraries = {};
  std::optional<Problem> problem = {};
};

Thing find_thing(const std::string& word, const InstalledPackages& installed) {
  const fs::path path = user_path(word);
  if (is_folder(path)) return {Thing::Sort::folder, path};
  if (is_file(path)) return {path.extension() == ".whl" ? Thing::Sort::wheel : Thing::Sort::library, path};
  if (const InstalledPackage* package = package_named(installed, word)) return {Thing::Sort::package, package->name};
  if (!has_text(word, "/") && !has_text(word, ".so") && !word.ends_with(".whl")) {
    throw Error({fmt::format("`{}` is not a file, a folder or an installed package", word),
                 "give a path, or the name that `pip list` shows; --python names another environment"});
  }
  throw Error({fmt::format("{} is not a file", path.string()),
               "if a job could not open it, the build that should have made it failed earlier; "
               "`opsbuild report` shows whether this machine can compile"});
}

InstalledPackage unpack_wheel(const fs::path& wheel, const fs::path& folder, const Python& python) {
  if (python.executable.empty()) throw Error({"there is no Python to open it with", "unzip it, and name the folder"});
  const Outcome outcome = run({{python.executable, "-I", "-m", "zipfile", "-e", wheel, folder}, {}, {}, 0});
  const Paths infos = glob(folder, "*.dist-info");
  if (!outcome.ok() || infos.empty()) {
    throw Error({"it is not a whole wheel: " + (outcome.ok() ? "it has no .dist-info" : last_line(outcome.output)),
                 "download or build it again"});
  }
  InstalledPackage package = read_installed_package(infos.front());
  package.info.clear();  // it is not installed
  return package;
}

// A wheel's files are shown as if it were a folder.
void move_paths(Thing& thing, const std::string& from) {
  const auto moved = [&](const std::string& text) { return replace_all(text, from, thing.name); };
  if (thing.problem) thing.problem->cause = moved(thing.problem->cause);
  for (Inspection& library : thing.libraries) {
    library.file = moved(library.file);
    if (library.problem) library.problem->cause = moved(library.problem->cause);
    for (auto& [name, path] : library.linkage.needed) path = moved(path);
  }
}

void inspect_all_of(Thing& thing, Inspector& inspector, const Python& python) {
  const ScratchFolder unpacked(temporary_root());
  InstalledPackage package{.name = thing.name, .root = thing.name};
  if (thing.sort == Thing::Sort::package) package = *package_named(inspector.installed(), thing.name);
  if (thing.sort == Thing::Sort::folder) package.libraries = libraries_below(thing.name);
  try {
    if (thing.sort == Thing::Sort::wheel) package = unpack_wheel(thing.name, unpacked.path(), python);
    if (thing.sort == Thing::Sort::folder && package.libraries.empty())
      throw Error({"there is no .so file in it", "name the folder that the build has written to, or a wheel"});
  } catch (const Error& error) {
    thing.problem = error.problem();
    return;
  }
  PackageInspection whole = inspector.inspect_package(package);
  thing.libraries = std::move(whole.libraries);
  thing.problem = whole.problem;
  move_paths(thing, unpacked.path());
}

// A package may have dozens of libraries, so each gets one line, and one more for what is wrong with it.
std::string thing_text(const Thing& thing, const Platform& platform) {
  if (thing.sort == Thing::Sort::library) return inspection_text(thing.libraries.front(), platform);
  const size_t count = thing.libraries.size();
  std::string text =
      fmt::format("{}: {} with torch {}, and has {} librar{}\n", thing.name, thing.problem ? "cannot work" : "works",
                  platform.torch.version, count, count == 1 ? "y" : "ies");
  for (const Inspection& library : thing.libraries) {
    const bool is_inside = thing.sort != Thing::Sort::package && is_within(library.file, thing.name);
    text +=
        fmt::format("  {}: {}{}{}\n", (is_inside ? library.file.lexically_relative(thing.name) : library.file).string(),
                    library.loads ? "loads" : "does not load by itself",
                    library.gpu_archs.empty() ? "" : ", GPU code " + join(library.gpu_archs, " "),
                    library.note ? ", built against torch " + library.note->version : "");
    if (library.problem) text += "    " + first_line(library.problem->cause) + "\n";
  }
  return text;
}

Json things_json(const std::vector<Thing>& things) {
  if (things.size() == 1 && things[0].sort == Thing::Sort::library) return inspection_json(things[0].libraries.front());
  Json all = Json::array();
  for (const Thing& thing : things) {
    Json libraries = Json::array();
    for (const Inspection& library : thing.libraries) libraries.push_back(inspection_json(library));
    all.push_back(
        with_problem<Json>({{"name", thing.name}, {"works", !thing.problem}, {"libraries", libraries}}, thing.problem));
  }
  return {{"things", all}};
}

// It looks for the fix of a library that was named by itself.
void tell_problem(Thing& thing, const Options& options, const Platform& platform) {
  if (!thing.problem) return;
  const std::string name = fs::path(thing.name).filename();
  if (thing.sort != Thing::Sort::library || thing.libraries.front().loads)
    return print_error(thing.problem->after(name + " cannot work here: "));
  Inspection& library = thing.libraries.front();
  const std::string context = name + " does not load: ";
  if (library.failed_work && !options.no_diagnose) {
    thing.problem = investigate_aloud(*library.failed_work, without_tools(platform), context);
  } else {
    begin_error(context + thing.problem->cause);
  }
  end_error(thing.problem->after(context));
  library.problem = thing.problem;
}

}  // namespace

Exit run_inspect(const Options& options) {
  const Platform platform = probe_platform(options.torch);
  const Host host = chosen_host(options, platform);
  const ScratchFolder scratch(temporary_root());
  Inspector inspector(platform, host, scratch.path(), python_option(options));
  std::vector<Thing> things;
  for (const std::string& word : options.sources) things.push_back(find_thing(word, inspector.installed()));

  for (Thing& thing : things) {
    if (thing.sort == Thing::Sort::library) {
      thing.problem = thing.libraries.emplace_back(inspector.inspect_file(thing.name)).problem;
    } else {
      inspect_all_of(thing, inspector, platform.python);
    }
    if (!options.json) print_data((&thing == &things.front() ? "" : "\n") + thing_text(thing, platform));
    tell_problem(thing, options, platform);
  }
  Json json = things_json(things);
  json["schema"] = 1;
  if (options.json) print_data(to_text(json));
  return std::ranges::any_of(things, [](const Thing& thing) { return thing.problem.has_value(); }) ? Exit::failed
                                                                                                   : Exit::good;
}

}  // namespace opsbuild
