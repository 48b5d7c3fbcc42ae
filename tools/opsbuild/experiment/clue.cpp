#include "experiment/clue.hpp"

#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "support/quoting.hpp"

namespace opsbuild {

std::string Clue::error() const {
  return work.stage == Stage::load ? output : first_error(output);
}

const Invocation& Clue::command() const {
  return work.stage == Stage::compile ? attempt.compiles.at(0) : attempt.link;
}

Tool Clue::tool() const {
  return work.stage == Stage::compile ? tool_of(command()) : Tool::linker;
}

bool Clue::is_own_file(const fs::path& file) const {
  // A virtual environment often lies inside the project.
  const auto is_inner = [&](const fs::path& folder) {
    return is_within(file, folder) && !is_within(project(), folder);
  };
  return !project().empty() && is_within(file, project()) && !is_inner(machine.torch.root) &&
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
  for (const std::string& folder : command().values(kHeaderFolders))
    append_new(folders, work.folder / work.links.real_path(folder));
  return folders;
}

Paths Clue::library_folders() const {
  Paths folders;
  for (const std::string& folder : attempt.link.values(Role::library_folder)) append_new(folders, work.folder / folder);
  for (const std::string& file : attempt.link.values(Role::input)) {
    if (has_text(file, ".so")) append_new(folders, (work.folder / file).parent_path());
  }
  return folders;
}

std::optional<Invocation> Clue::nvcc_in_place_of(const Invocation& compile, const fs::path& source) const {
  const Toolkit& toolkit = machine.toolkit;
  if (toolkit.nvcc.empty() || toolkit.problem || !is_plain(source.native())) return std::nullopt;
  Strings argv = {toolkit.nvcc, "-ccbin", toolkit.host_compiler, "-Xcompiler=-fPIC", "--expt-relaxed-constexpr"};
  for (const Option& option :
       compile.options({Role::include_folder, Role::system_folder, Role::define, Role::standard})) {
    if (is_plain(option.value)) append(argv, option.words());
  }
  return Invocation::of_command(argv).with({"-x", "cu", "-c", source});
}

std::string Clue::written(const fs::path& path) const {
  return is_own_file(path) && is_defined_by(DefinedBy::manifest) ? path.lexically_relative(project()) : path;
}

Change Clue::including(const std::string& header) const {
  return {adding(tool(), {"-include", header}).apply,
          fmt::format("add `#include <{}>` to {}", header, own_place().value_or(Place{"the source"}).file.string())};
}

Change Clue::putting_first(const std::string& name, const std::string& entry) const {
  const std::string rest =
      attempt.environment.contains(name) ? attempt.environment.at(name).value_or("") : variable(name.c_str());
  return {[=](Attempt& changed) { changed.environment[name] = rest.empty() ? entry : entry + ":" + rest; },
          fmt::format("run `export {}={}{}`", name, shell_quote(entry), rest.empty() ? "" : ":$" + name)};
}

Change adding(Tool to, const Strings& flags) {
  const Action action = to == Tool::nvcc     ? Action::add_nvcc_flags
                        : to == Tool::linker ? Action::add_link_flags
                                             : Action::add_cxx_flags;
  return {[=](Attempt& attempt) { add_flags(attempt, to, flags); }, {action, flags}};
}

Change editing(const Edit& edit, const Fix& fix) {
  return {[=](Attempt& attempt) { attempt.edits.push_back(edit); }, fix};
}

std::string source_text(const fs::path& file) {
  return try_read_stored(file, 4 << 20).value_or("");
}

long count_word(std::string_view text, std::string_view word) {
  const auto is_letter = [&](size_t at) {
    return at < text.size() && (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  long count = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1))
    count += is_letter(at - 1) || is_letter(at + word.size()) ? 0 : 1;
  return count;
}

Strings macros_tested_in(const std::string& text) {
  Strings macros;
  for (const std::string& line : split(text, "\r\n")) {
    if (!has_text(line, "#") || !search("^ *# *(el)?if", line)) continue;
    for (const std::string& word : split(line, " \t()!&|<>=")) {
      if (std::isupper(static_cast<unsigned char>(word[0])) != 0) append_new(macros, word);
    }
  }
  return macros;
}

}  // namespace opsbuild
