#include "experiment/suspects.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "diagnose/compile.hpp"
#include "experiment/source_text.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

struct FlagList {
  std::string place;  // as in "remove -x from PLACE"
  Strings flags;
};

std::vector<FlagList> users_flags(const Clue& clue) {
  std::vector<FlagList> lists;
  for (const char* name : {"CXXFLAGS", "LDFLAGS", "CXX"}) {
    if (clue.machine.variables.contains(name)) lists.push_back({name, clue.machine.variables.at(name)});
  }
  if (!clue.work.project) return lists;
  if (clue.is_defined_by(DefinedBy::setup_py))
    lists.push_back({"CFLAGS", shell_split(variable("CFLAGS")).value_or(Strings())});
  const std::string place = "the project's flags";
  const std::vector<DeclaredFlags>& declared = clue.work.project->declared_flags;
  if (declared.empty() && !clue.command().empty())
    lists.push_back({place, {clue.command().begin() + 1, clue.command().end()}});
  for (const auto& [key, flags] : declared) {
    const bool is_for_another_tool = key == "link_flags"   ? clue.tool() != Tool::linker
                                     : key == "nvcc_flags" ? clue.tool() == Tool::cxx
                                                           : key.ends_with("_flags") && clue.tool() == Tool::nvcc;
    if (!is_for_another_tool)
      lists.push_back({clue.is_defined_by(DefinedBy::manifest) ? "the op's " + key : place, flags});
  }
  return lists;
}

bool is_in_use(const Strings& unit, Attempt attempt) {
  const auto has_it = [&](Strings& argv) { return remove_unit(argv, unit); };
  return has_it(attempt.link) || std::ranges::any_of(attempt.compiles, has_it);
}

Change without_flag(const Strings& unit, const std::string& place, const Clue& clue) {
  const std::string standard = fmt::format("-std=c++{}", clue.machine.torch.standard());
  const auto remove = [=](Attempt& attempt) {
    remove_unit(attempt.link, unit);
    for (Strings& argv : attempt.compiles) {
      // The compiler's own default is not what would take its place.
      if (!remove_unit(argv, unit)) continue;
      if (has_text(unit[0], "std=") && has_text(unit[0], "++")) argv.push_back(standard);
    }
  };
  const bool is_item = place.ends_with("defines") || place.ends_with("include_dirs");
  Change change{remove, fmt::format("remove {} from {}", shell_join(unit).substr(is_item ? 2 : 0), place), "",
                Kind::bad_setting, true};
  change.is_workaround = unit[0].starts_with("-D") && clue.guess.problem.kind == Kind::dev_package_missing;
  return change;
}

// The word by which a compiler's message would mention the flag.
std::string mention_of(const Strings& unit) {
  const std::string& last = unit.back();
  if (unit[0].starts_with("-D") || unit[0].starts_with("-U"))
    return last.substr(unit.size() == 1 ? 2 : 0, last.find('=') - (unit.size() == 1 ? 2 : 0));
  if (has_text(last, "ccbin=")) return last.substr(last.find('=') + 1);
  return last.substr(folder_in_flag(last, "").value_or(0));
}

bool mentions(const std::string& text, const std::string& word) {
  return search("^\\w+$", word) ? search(("\\b" + word + "\\b").c_str(), text).has_value() : has_text(text, word);
}

// Without such a macro, the code that fails would simply be left out. That helps only if it needs an absent library.
bool only_switches_code(const Strings& unit, const Clue& clue) {
  if (!has_option({unit[0]}, {"-D", "-U"}) || clue.guess.problem.kind == Kind::dev_package_missing) return false;
  const std::optional<Place> place = clue.own_place();
  if (!place || has_text(clue.error(), "#error")) return false;
  const auto tests_it = [&](const std::string& line) {
    return has_text(line, "#") && search("^ *# *(el)?if", line) && mentions(line, mention_of(unit));
  };
  const auto has_test = [&](const fs::path& file) {
    return std::ranges::any_of(split(source_text(file), "\r\n"), tests_it);
  };
  return has_test(place->file) || has_test(value_of(clue.command(), "-c"));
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
void add_folder_suspects(const Strings& unit, const std::string& place, const Clue& clue, Suspects& suspects) {
  const std::string folder = mention_of(unit);
  Change removal = without_flag(unit, place, clue);
  if (resolved(folder) == "/usr/include") return suspects.named.push_back(removal);
  const Strings hidden = hidden_by(folder, clue);
  if (hidden.empty()) return;
  if (!clue.is_own_file(folder)) {
    removal.cause = hiding_cause(hidden, folder);
    suspects.named.push_back(removal);
  }
  const auto search_last = [=](Attempt& attempt) {
    for (Strings& argv : attempt.compiles) {
      if (remove_unit(argv, unit))
        argv.push_back(tool_of_compile(argv) == Tool::nvcc ? "-Xcompiler=-idirafter," + folder : "-idirafter" + folder);
    }
  };
  suspects.named.push_back(
      {search_last,
       fmt::format("{}{} and name the folder with -idirafter, which is searched last",
                   clue.is_own_file(folder) ? "update, rename or delete that; or else " : "", removal.advice),
       hiding_cause(hidden, folder), Kind::bad_setting});
}

void add_flag_suspects(const Clue& clue, Suspects& suspects) {
  const std::string evidence = clue.work.stage == Stage::load ? clue.output
                               : !place_in(clue.error())
                                   ? clue.output.substr(0, 2000)
                                   : first_error_in_context(clue.output) + "\n" +
                                         search(".*note: in expansion of macro.*", clue.output).value_or(Strings(1))[0];
  std::vector<Strings> seen;
  for (const auto& [place, flags] : users_flags(clue)) {
    for (const Strings& unit : flag_units(flags)) {
      const bool is_needed = has_option({unit[0]}, {"-fPIC", "-shared", "-gencode", "-D__CUDA_NO_"}) ||
                             (unit[0].starts_with("-DTORCH_") && !clue.is_defined_by(DefinedBy::manifest)) ||
                             unit[0] == "-c" || unit[0] == "-o" || unit[0] == "-x";
      if (is_needed || has_item(seen, unit) || !is_in_use(unit, clue.attempt)) continue;
      seen.push_back(unit);
      if (has_option({unit[0]}, {"-I", "-isystem", "-iquote"})) {
        add_folder_suspects(unit, place, clue, suspects);
        continue;
      }
      const bool is_named = mentions(evidence, mention_of(unit)) ||
                            (clue.guess.problem.kind == Kind::cxx_std_pinned && has_text(unit[0], "std=")) ||
                            (clue.guess.problem.kind == Kind::cxx11_abi && has_text(unit.back(), "CXX11_ABI"));
      // A library that is left out makes any link pass, and no op load.
      const bool is_library = unit[0].starts_with("-l") && unit[0] != "-lineinfo";
      if (is_library || is_file(unit[0]) || only_switches_code(unit, clue)) continue;
      Change removal = without_flag(unit, place, clue);
      // The op may need the file that the flag names.
      removal.is_workaround |=
          clue.tool() == Tool::linker && !unit[0].starts_with("-L") && has_text(evidence, "No such file");
      (is_named ? suspects.named : suspects.likely).push_back(removal);
    }
  }
}

// torch's build, and so opsbuild's, turns off the operators and conversions of CUDA's 16-bit types.
void add_half_suspects(const Clue& clue, Suspects& suspects) {
  if (clue.tool() != Tool::nvcc || !search("half|bfloat16", clue.output)) return;
  for (const std::string& flag : clue.command()) {
    if (!flag.starts_with("-D__CUDA_NO_")) continue;
    Change change = clue.adding(Tool::nvcc, {"-U" + flag.substr(2)});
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
