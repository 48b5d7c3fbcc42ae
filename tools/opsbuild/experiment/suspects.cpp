#include "experiment/suspects.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "diagnose/compile.hpp"
#include "invocation/meaning.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// Flags that the user or the project has asked for.
struct FlagList {
  Invocation flags;
  std::string variable = {};  // empty for the project's own
  std::string key = {};
};

std::vector<FlagList> users_flags(const Clue& clue) {
  std::vector<FlagList> lists;
  for (const char* name : {"CXXFLAGS", "LDFLAGS", "CXX"}) {
    if (clue.machine.variables.contains(name)) lists.push_back({{Dialect::cc, clue.machine.variables.at(name)}, name});
  }
  if (!clue.work.project) return lists;
  if (clue.is_defined_by(DefinedBy::setup_py))
    lists.push_back({{Dialect::cc, shell_split(variable("CFLAGS")).value_or(Strings())}, "CFLAGS"});
  if (clue.work.project->declared_flags.empty()) lists.push_back({clue.command()});
  for (const auto& [key, flags] : clue.work.project->declared_flags) {
    const bool is_for_nvcc = key == "nvcc_flags" || (!key.ends_with("_flags") && clue.tool() == Tool::nvcc);
    const bool is_used =
        clue.tool() == Tool::linker || (key != "link_flags" && is_for_nvcc == (clue.tool() == Tool::nvcc));
    if (is_used) lists.push_back({{is_for_nvcc ? Dialect::nvcc : Dialect::cc, flags}, "", key});
  }
  return lists;
}

bool is_in_use(const Argument& flag, Attempt attempt) {
  const auto has_it = [&](Invocation& command) { return remove_argument(command, flag); };
  return has_it(attempt.link) || std::ranges::any_of(attempt.compiles, has_it);
}

Change without_flag(const Argument& flag, const FlagList& list, const Clue& clue) {
  const Option& option = flag.options.front();
  const std::string standard = fmt::format("-std=c++{}", clue.machine.torch.standard());
  const auto remove = [=](Attempt& attempt) {
    remove_argument(attempt.link, flag);
    for (Invocation& compile : attempt.compiles) {
      // The compiler's own default is not what would take its place.
      if (remove_argument(compile, flag) && option.role == Role::standard && has_text(option.value, "++"))
        compile = compile.with({standard});
    }
  };
  // A manifest lists these two without their option.
  Fix fix(Action::remove_flags,
          list.key == "defines" || list.key == "include_dirs" ? Strings{option.value} : flag.words);
  fix.key = list.key;
  if (!list.variable.empty()) fix = fmt::format("remove {} from {}", shell_join(flag.words), list.variable);
  Change change{remove, fix, "", Kind::bad_setting, true};
  change.is_workaround = option.role == Role::define && clue.guess.finding.kind == Kind::dev_package_missing;
  return change;
}

constexpr Roles kMacros = {Role::define, Role::undefine};

// Whether a compiler's message speaks of the flag.
bool mentions(const std::string& text, const Argument& flag) {
  const Option& option = flag.options.front();
  if (kMacros.has(option.role)) return !option.value.empty() && count_word(text, macro_name(option.value)) > 0;
  return has_text(text, Roles{kSearchFolders, Role::host_compiler}.has(option.role) ? option.value : flag.words.back());
}

// Whether the step would be another one without it. A library that is left out makes any link pass, and no op load.
bool is_needed(const Option& option, const Clue& clue) {
  constexpr Roles kNeeded = {Role::launcher, Role::program,  Role::compile_only, Role::device_compile,
                             Role::shared,   Role::output,   Role::depfile,      Role::language,
                             Role::position, Role::gpu_pair, Role::library};
  if (kNeeded.has(option.role) || (option.role == Role::input && is_file(clue.work.folder / option.value))) return true;
  if (!kMacros.has(option.role)) return false;
  const std::string macro = macro_name(option.value);
  if (macro.starts_with("__CUDA_NO_") || (macro.starts_with("TORCH_") && !clue.is_defined_by(DefinedBy::manifest)))
    return true;
  // Without a macro that it tests, the code that fails would simply be left out. That helps only if it needs an absent
  // library.
  const std::optional<Place> place = clue.own_place();
  if (!place || has_text(clue.error(), "#error") || clue.guess.finding.kind == Kind::dev_package_missing) return false;
  return has_item(macros_tested_in(source_text(place->file) + "\n" + source_text(source_of(clue.command()))), macro);
}

// The headers and folders in `folder` that torch, the toolkit or the system has too.
Strings hidden_by(const fs::path& folder, const Clue& clue) {
  Paths theirs = clue.machine.torch.include_dirs;
  append(theirs, clue.machine.toolkit.include_dirs);
  if (!clue.machine.python.include_dir.empty()) theirs.push_back(clue.machine.python.include_dir);
  if (std::ranges::any_of(theirs, [&](const fs::path& other) { return resolved(other) == resolved(folder); }))
    return {};
  Strings hidden;
  for (const fs::path& entry : list_folder(folder)) {
    const std::string name = entry.filename();
    const bool is_standard = is_file(entry) && (is_file("/usr/include/" + name) ||
                                                (!has_text(name, ".") && has_text(clue.output, entry.native() + ":")));
    if (is_standard || std::ranges::any_of(theirs, [&](const fs::path& other) { return is_taken(other / name); }))
      hidden.push_back(name);
  }
  return hidden;
}

std::string hiding_cause(const Strings& hidden, const std::string& folder) {
  return fmt::format("{} has its own {}{}, and comes before the folders of torch, CUDA and the system", folder,
                     name_list({hidden.begin(), hidden.begin() + std::min<long>(3, std::ssize(hidden))}),
                     hidden.size() > 3 ? " among others" : "");
}

// The op may still need the folder's other headers, so a folder that hides something is searched last.
void add_folder_suspects(const Argument& flag, const FlagList& list, const Clue& clue, Suspects& suspects) {
  const std::string folder = flag.options.front().value;
  Change removal = without_flag(flag, list, clue);
  if (resolved(folder) == "/usr/include") return suspects.named.push_back(removal);
  const Strings hidden = hidden_by(folder, clue);
  if (hidden.empty()) return;
  if (!clue.is_own_file(folder)) {
    removal.cause = hiding_cause(hidden, folder);
    suspects.named.push_back(removal);
  }
  const auto search_last = [=](Attempt& attempt) {
    for (Invocation& compile : attempt.compiles) {
      if (remove_argument(compile, flag))
        compile = compile.with({(tool_of(compile) == Tool::nvcc ? "-Xcompiler=-idirafter," : "-idirafter") + folder});
    }
  };
  suspects.named.push_back(
      {search_last,
       fmt::format("{}name {} with -idirafter, which is searched last, in place of its present flag",
                   clue.is_own_file(folder) ? "update, rename or delete that; or else " : "", folder),
       hiding_cause(hidden, folder), Kind::bad_setting});
}

void add_flag_suspects(const Clue& clue, Suspects& suspects) {
  const std::string evidence = clue.work.stage == Stage::load ? clue.output
                               : !place_in(clue.error())
                                   ? clue.output.substr(0, 2000)
                                   : first_error_in_context(clue.output) + "\n" +
                                         search(".*note: in expansion of macro.*", clue.output).value_or(Strings(1))[0];
  const Kind kind = clue.guess.finding.kind;
  std::vector<Strings> seen;
  for (const FlagList& list : users_flags(clue)) {
    for (const Argument& flag : list.flags.arguments()) {
      const Option& option = flag.options.front();
      if (has_item(seen, flag.words) || !is_in_use(flag, clue.attempt) || is_needed(option, clue)) continue;
      seen.push_back(flag.words);
      if (kHeaderFolders.has(option.role)) {
        add_folder_suspects(flag, list, clue, suspects);
        continue;
      }
      const bool is_named = mentions(evidence, flag) ||
                            (kind == Kind::cxx_std_pinned && option.role == Role::standard) ||
                            (kind == Kind::cxx11_abi && has_text(option.value, "CXX11_ABI"));
      Change removal = without_flag(flag, list, clue);
      // The op may need the file that the flag names.
      removal.is_workaround |=
          clue.tool() == Tool::linker && option.role != Role::library_folder && has_text(evidence, "No such file");
      (is_named ? suspects.named : suspects.likely).push_back(removal);
    }
  }
}

// torch's build, and so opsbuild's, turns off the operators and conversions of CUDA's 16-bit types.
void add_half_suspects(const Clue& clue, Suspects& suspects) {
  if (clue.tool() != Tool::nvcc || !search("half|bfloat16", clue.output)) return;
  for (const std::string& macro : clue.command().values(Role::define)) {
    if (!macro.starts_with("__CUDA_NO_")) continue;
    Change change = adding(Tool::nvcc, {"-U" + macro});
    change.cause = "as in torch's own build, macros turn off the operators and conversions of CUDA's 16-bit types";
    suspects.named.push_back(change);
  }
}

Change without_entry(const std::string& name, const std::string& entry, bool is_whole) {
  const auto remove = [=](Attempt& attempt) {
    const auto [place, is_new] = attempt.environment.try_emplace(name, variable(name.c_str()));
    Strings entries = is_whole ? Strings() : split(place->second.value_or(""), ":");
    std::erase(entries, entry);
    place->second = entries.empty() ? std::nullopt : std::optional(join(entries, ":"));
  };
  return {remove, is_whole ? "unset " + name : fmt::format("take {} out of {}", entry, name), "", Kind::bad_setting,
          true};
}

void add_variable_suspects(const Clue& clue, Suspects& suspects) {
  for (char** setting = environ; *setting != nullptr; ++setting) {
    const std::string name(*setting, std::strcspn(*setting, "="));
    // Those for flags are tried flag by flag, and Python needs its own to find torch.
    if (search("^(PATH|HOME|TMPDIR|LC_ALL|PWD|CXX|CXXFLAGS|LDFLAGS|VIRTUAL_ENV|PYTHON.*|OPSBUILD_.*)$", name)) continue;
    const bool is_read =
        search("^(LD_|GLIBC_|GCC_|NVCC_|CCC_|CCACHE_|CPATH$|C.*INCLUDE_PATH$|COMPILER_PATH|LIBRARY_PATH)", name)
            .has_value();
    const Strings entries = split(variable(name.c_str()), ":");
    if (!is_read && !entries.empty()) suspects.others.push_back(without_entry(name, "", true));
    const bool is_whole = entries.size() == 1 || has_text(name, "FLAGS");
    for (const std::string& entry : !is_read ? Strings() : is_whole ? Strings{variable(name.c_str())} : entries) {
      Change removal = without_entry(name, entry, is_whole);
      const bool has_headers = name == "CPATH" || name.ends_with("INCLUDE_PATH");
      const Strings hidden = has_headers && resolved(entry) != "/usr/include" ? hidden_by(entry, clue) : Strings();
      if (!hidden.empty()) removal.cause = hiding_cause(hidden, entry);
      const bool is_named = !hidden.empty() || (entry.size() > 3 && has_text(clue.output, entry));
      (is_named ? suspects.named : suspects.likely).push_back(removal);
    }
  }
}

}  // namespace

Suspects find_suspects(const Clue& clue) {
  Suspects suspects;
  add_half_suspects(clue, suspects);
  add_variable_suspects(clue, suspects);
  add_flag_suspects(clue, suspects);
  return suspects;
}

}  // namespace opsbuild
