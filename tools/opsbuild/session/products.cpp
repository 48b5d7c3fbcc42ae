#include "session/products.hpp"

#include <fmt/format.h>

#include "packages/metadata.hpp"
#include "packages/verdict.hpp"
#include "support/installation.hpp"

namespace opsbuild {
namespace {

using protocol::Happening;

struct Product {
  InstalledPackage package;
  fs::path sources;
  bool ships_cuda_sources = false;
  bool is_ours_to_judge = true;  // not if it has had a load test, or was not compiled here
  Paths build_folders = {};      // none for a wheel, which is judged whole
};

// From configs/switches.txt; empty if the package is not there.
std::string switch_of(const std::string& package, const Archs& archs) {
  Strings dotted;
  for (const Arch& arch : archs) dotted.push_back(arch.capability());
  for (const std::string& line : split(read_file(own_file("configs/switches.txt")), "\n")) {
    if (line.substr(0, line.find(' ')) != canonical_package_name(package)) continue;
    const std::string text = replace_all(trim(line.substr(line.find(' '))), "{8.0;9.0}", join(dotted, ";"));
    return replace_all(text, "{80;90}", replace_all(join(dotted, ";"), ".", ""));
  }
  return "";
}

// Folders whose names match `passed_over` are not searched.
bool has_file_below(const fs::path& folder, const char* passed_over, bool (*is_it)(const fs::path&)) {
  std::error_code unreadable;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, unreadable), end;
       entry != end; entry.increment(unreadable)) {
    if (is_it(entry->path())) return true;
    if (search(passed_over, entry->path().filename().native())) entry.disable_recursion_pending();
  }
  return false;
}

// What a project has taken from others, and what tries it out, need not be part of it.
bool has_cuda_sources(const fs::path& folder) {
  return has_file_below(
      folder, "^(\\.|CMakeFiles$|site-packages$|(third|3rd)[-_]?party$|extern|tests?$|examples?$|benchmarks?$)",
      [](const fs::path& file) { return file.extension() == ".cu"; });
}

// A tree's GPU code may be in a program, in a static library, or in a library that was up to date.
bool has_gpu_objects(const Product& product) {
  const auto is_one = [](const fs::path& file) {
    return file.extension() == ".o" && has_text(try_read_file(file).value_or(""), "nv_fatbin");
  };
  return std::ranges::any_of(product.build_folders, [&](const fs::path& folder) {
    return has_file_below(folder, "^(\\.|CompilerId|site-packages$)", is_one);
  });
}

// It could have had GPU code, and does not compile that as it runs.
bool has_left_cuda_out(const Product& product) {
  const auto uses_nvrtc = [](const InstalledFile& library) {
    return has_text(MappedFile(library.path).bytes(), "nvrtc");
  };
  return !product.package.libraries.empty() && !product.ships_cuda_sources && has_cuda_sources(product.sources) &&
         std::ranges::none_of(product.package.libraries, uses_nvrtc);
}

void judge_product(const Product& product, const Session& session, const Machine& machine) {
  const std::string& name = product.package.name;
  const auto note = [&](Happening what, const Problem& problem) {
    note_event(session.folder(), {.what = what, .name = name, .problem = protocol::Told::of(problem), .package = name});
  };
  const TargetRequest& targets = session.setup().request.targets;
  const bool are_gpus_named = targets.archs_are_named && !targets.archs.empty() && machine.cuda_wanted;
  const Host host = are_gpus_named ? host_with_gpus(machine, targets.archs) : host_of(machine, Driver());
  const PackageVerdict verdict =
      product.package.libraries.empty()
          ? PackageVerdict{product.package}
          : judge_packages({product.package}, find_installed_packages(machine.python), machine, host).at(0);
  Json libraries = Json::array();
  bool has_gpu_code = false;
  for (const InstalledFile& file : product.package.libraries) {
    const auto judged = std::ranges::find(verdict.libraries, file.path, &LibraryVerdict::path);
    const Strings archs = judged == verdict.libraries.end() ? Strings() : judged->gpu_archs;
    libraries.push_back({{"name", file.path.lexically_relative(product.package.root)}, {"gpu_archs", archs}});
    has_gpu_code |= !archs.empty();
  }
  note_event(session.folder(), {.what = Happening::judged, .text = stored_text(libraries), .package = name});

  if (product.sources.empty()) return;  // a build tool has linked no library
  const std::string own_switch = are_gpus_named ? switch_of(name, targets.archs) : "";
  const auto or_switch = [&](const char* advice) {
    return own_switch.empty() ? advice : fmt::format("build it with `{}`", own_switch);
  };
  if (are_gpus_named && !has_gpu_code && (!own_switch.empty() || has_left_cuda_out(product)) &&
      !has_gpu_objects(product)) {
    note(Happening::no_gpu,
         {fmt::format("`{}` was built with no GPU code, although --arch is given", name),
          or_switch("turn its CUDA code on, with the variable or option that its own instructions name"),
          Kind::arch_not_built});
  }
  if (!verdict.problem) return;
  const Problem problem = verdict.problem->after(fmt::format("`{}` is built, but cannot work: ", name));
  if (problem.kind == Kind::arch_not_built) {
    note(Happening::no_gpu, {problem.cause,
                             or_switch("if an earlier build has left its objects, delete its build folder; or else see "
                                       "how the package chooses its GPU architectures"),
                             problem.kind});
  } else if (product.is_ours_to_judge && is_at_odds_with_torch(problem)) {
    const char* const fix =
        problem.kind == Kind::cxx11_abi
            ? "remove _GLIBCXX_USE_CXX11_ABI from its flags, and delete what an earlier build has left"
            : "see which torch its build has found, and delete what an earlier build has left";
    note(Happening::unfit, with_offer_of_repair({problem.cause, fix, problem.kind}, session.setup()));
  } else if (product.is_ours_to_judge) {
    note(Happening::warning, problem);
  }
}

}  // namespace

Problem with_offer_of_repair(Problem problem, const SessionSetup& setup) {
  if (problem.kind == Kind::cxx11_abi && !setup.repairs_sources)
    problem.fix += ". With --repair, opsbuild gives such a flag the value that torch has";
  return problem;
}

bool is_at_odds_with_torch(const Problem& problem) {
  return problem.kind == Kind::torch_changed || problem.kind == Kind::cxx11_abi ||
         problem.kind == Kind::cuda_major_mismatch || problem.kind == Kind::torch_cpu_only;
}

void judge_wheel(const protocol::JudgeWheel& request, const Worker& worker) {
  const protocol::PackageBuild package = current_package();
  const std::vector<protocol::Event> events = read_events(worker.session.folder());
  const auto has = [&](Happening what) {
    return std::ranges::any_of(
        events, [&](const protocol::Event& event) { return event.package == package.name && event.what == what; });
  };
  judge_product({{.name = package.name, .root = request.folder, .libraries = libraries_below(request.folder)},
                 package.folder,
                 request.has_cuda_sources,
                 has(Happening::made) || has(Happening::left)},
                worker.session, worker.machine());
}

void judge_linked_libraries(const Session& session) {
  for (const PackageTally& package : add_up(read_events(session.folder())).packages) {
    Product product{{.name = package.name, .root = package.root}, package.root};
    product.build_folders = {package.root};
    for (const fs::path& library : package.linked) {
      append_new(product.build_folders, library.parent_path());
      if (is_file(library)) product.package.libraries.push_back({library});
    }
    if (product.package.libraries.empty()) product.sources.clear();
    if (package.libraries.is_null() && !package.tool.empty()) judge_product(product, session, session.machine());
  }
}

}  // namespace opsbuild
