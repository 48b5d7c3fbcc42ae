#include "experiment/clue.hpp"

#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "model/flags.hpp"
#include "support/json.hpp"
#include "support/quoting.hpp"

namespace opsbuild {

std::string Clue::error() const {
  return work.stage == Stage::load ? output : first_error(output);
}

const Strings& Clue::command() const {
  return work.stage == Stage::compile ? attempt.compiles.at(0) : attempt.link;
}

Tool Clue::tool() const {
  return work.stage == Stage::compile ? tool_of_compile(command()) : Tool::linker;
}

bool Clue::is_own_file(const fs::path& file) const {
  // A virtual environment often lies inside the project.
  const auto is_inner = [&](const fs::path& folder) {
    return is_within(file, folder) && !is_within(project(), folder);
  };
  return work.project && is_within(file, project()) && !is_inner(machine.torch.root) &&
         (machine.python.environment.empty() || !is_inner(machine.python.environment));
}

std::optional<Place> Clue::own_place() const {
  Strings lines = split(output, "\n");
  const auto first = std::ranges::find_if(lines, states_error);
  // Clang and nvcc tell the way to an error after it, and GCC before it.
  lines.erase(first == lines.end() ? first : std::find_if(first + 1, lines.end(), states_error), lines.end());
  std::rotate(lines.begin(), std::ranges::find_if(lines, states_error), lines.end());
  std::optional<Place> included_from;
  for (const std::string& line : lines) {
    const auto used = search("^ .*instantiation of .* at line ([0-9]{1,9}) of (/.*[^ ])", line);
    std::optional<Place> place = used ? Place{tidied((*used)[2]), std::stoi((*used)[1])} : place_in(line);
    if (!place || !is_own_file(place->file)) continue;
    if (!search("^(In file included| +) from ", line)) return place;
    if (!included_from) included_from = place;
  }
  return included_from;
}

Paths Clue::include_folders() const {
  Paths folders;
  const Strings& argv = command();
  for (size_t i = 1; i < argv.size(); ++i) {
    const std::optional<size_t> at = folder_in_flag(argv[i], argv[i - 1]);
    if (at && !argv[i].starts_with("-L") && argv[i - 1] != "-L")
      append_new(folders, work.folder / work.links.real_path(argv[i].substr(*at)));
  }
  return folders;
}

Paths Clue::library_folders() const {
  Paths folders;
  for (const std::string& word : attempt.link) {
    if (word.starts_with("-L/")) append_new(folders, word.substr(2));
    if (word.starts_with('/') && has_text(word, ".so")) append_new(folders, fs::path(word).parent_path());
  }
  return folders;
}

Strings Clue::nvcc_in_place_of(const Strings& argv) const {
  const Toolkit& toolkit = machine.toolkit;
  if (toolkit.nvcc.empty() || toolkit.problem) return {};
  Strings nvcc = {toolkit.nvcc, "-ccbin", toolkit.host_compiler, "-Xcompiler=-fPIC", "--expt-relaxed-constexpr",
                  "-x",         "cu"};
  for (const Strings& unit : flag_units(argv)) {
    if (has_option({unit[0]}, {"-I", "-isystem", "-D", "-std="}) && is_plain(unit.back())) append(nvcc, unit);
  }
  return nvcc;
}

std::string Clue::library_of(const std::string& name) const {
  if (search("^(at|c10|torch|caffe2)::|^(THC?[A-Z]|AT_|C10_|TORCH_)", name)) return "torch " + machine.torch.version;
  if (search("^_?Py[A-Z_]", name)) return "Python " + machine.python.version;
  const bool is_cuda =
      search("^(cub|thrust|nvcuda)::|^(cu(da|blas|sparse|solver|fft)?[A-Z]|CU(BLAS|SPARSE)?_)", name).has_value();
  return is_cuda && !machine.toolkit.version.empty() ? "CUDA " + machine.toolkit.version : "";
}

std::string Clue::written(const fs::path& path) const {
  return trim(to_text(is_own_file(path) ? path.lexically_relative(project()).string() : path.string()));
}

Change Clue::adding(Tool to, const Strings& flags) const {
  const std::string words = shell_join(flags);
  std::string advice;
  if (is_defined_by(DefinedBy::manifest)) {
    Strings items;
    for (const std::string& flag : flags) items.push_back(trim(to_text(flag)));
    const char* key = to == Tool::nvcc ? "nvcc_flags" : to == Tool::linker ? "link_flags" : "cxx_flags";
    advice = fmt::format("add {} to the op's {}", join(items, ", "), key);
  } else if (to == Tool::cxx && is_defined_by(DefinedBy::setup_py)) {
    advice = fmt::format("add {} to the project's extra_compile_args", words);
  } else {
    const char* name = to == Tool::nvcc ? "NVCC_APPEND_FLAGS" : to == Tool::linker ? "LDFLAGS" : "CXXFLAGS";
    advice = fmt::format("add {} to the variable {}", words, name);
  }
  return {[=](Attempt& changed) { add_flags(changed, to, flags); }, advice};
}

Change Clue::setting(const std::string& name, const std::string& value) const {
  return {[=](Attempt& changed) { changed.environment[name] = value; },
          fmt::format("run `export {}={}`", name, shell_quote(value))};
}

Change Clue::putting_first(const std::string& name, const std::string& entry) const {
  const std::string rest =
      attempt.environment.contains(name) ? attempt.environment.at(name).value_or("") : variable(name.c_str());
  if (rest.empty()) return setting(name, entry);
  Change change = setting(name, entry + ":" + rest);
  change.advice = fmt::format("run `export {0}={1}:${0}`", name, shell_quote(entry));
  return change;
}

}  // namespace opsbuild
