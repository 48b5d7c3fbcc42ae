#include "prefix/staleness.hpp"

#include <fmt/format.h>

#include "prefix/oldest_builds.hpp"

namespace opsbuild {
namespace {

// A variable's words, less those that only tune the code, such as -O3, -g, -march and warnings.
struct Setting {
  Strings flags;
  Strings include_folders;
  Strings library_folders;
  std::map<std::string, std::set<Role>> options;  // how each folder is given
};

Setting read_setting(const std::string& variable, const Strings& words, Revealer& reveal) {
  constexpr Roles kTuning = {Role::optimization, Role::debug, Role::cpu, Role::warning, Role::process};
  const Invocation flags(dialect_of_variable(variable), words);
  Setting setting;
  for (const Option& option : flags.without({kTuning, kSearchFolders}).options())
    setting.flags.push_back(join(option.words(), ""));
  for (const Option& option : flags.options(kSearchFolders)) {
    const std::string folder = tidied(reveal(option.value));
    (option.role == Role::library_folder ? setting.library_folders : setting.include_folders).push_back(folder);
    setting.options[folder].insert(option.role);
  }
  std::stable_partition(setting.include_folders.begin(), setting.include_folders.end(),
                        [&](const std::string& f) { return setting.options[f] == std::set{Role::include_folder}; });
  return setting;
}

// Compares one build with today's files and variables. Each `changed_` function looks at one sort of input, and returns
// the first difference as a clause, or nothing. They can be called in any order.
class Comparison {
 public:
  Comparison(const fs::path& folder, const Inputs& inputs, const Today& today, FileHashes& hashes)
      : folder_(folder), inputs_(inputs), today_(today), base_(today.root), hashes_(hashes) {}

  std::string changed_entry() const {
    if (today_.op != nullptr && entry_hash(*today_.op) != inputs_.entry)
      return fmt::format("its entry in {} has changed since it was built", today_.manifest.string());
    if (today_.op == nullptr || inputs_.matches.empty() || inputs_.matches == matches_hash(*today_.op)) return "";
    return fmt::format("its patterns in {} match other files or folders than when it was built",
                       today_.manifest.string());
  }

  std::string changed_or_missing_file() {
    Snapshot own;
    Snapshot system;
    for (const auto& [name, state] : inputs_.sources) own[path_at(base_, name)] = state;
    for (const auto& [path, state] : inputs_.system) system[reveal_(path)] = state;
    for (const Snapshot* files : {&own, &system}) {
      const std::string file = hashes_.first_changed(*files);
      if (file.empty()) continue;
      return file + (!hashes_.exists(file)              ? " is gone"
                     : is_content_hash(files->at(file)) ? " has changed"
                                                        : " has appeared or changed");
    }
    return "";
  }

  std::string changed_file() {
    for (const auto& [name, state] : inputs_.sources) {
      const std::string path = path_at(base_, name);
      if (hashes_.holds(path, state)) continue;
      if (state == kAbsent) {
        const std::string file = path.ends_with('/') ? wanted_file_in(path) : path;
        if (file.empty()) continue;
        return file + " is new since it was built, in a place where the build looked for a file";
      }
      if (!hashes_.of(path).empty()) return path + " has changed since it was built";
      // The manifest may have moved, and a file outside its folder stayed where it was.
      const std::string unmoved =
          name.starts_with("../") && today_.op != nullptr ? path_at(lookups().base, name) : path;
      if (!hashes_.of(unmoved).empty() && !hashes_.holds(unmoved, state))
        return unmoved + " has changed since it was built";
      if (!hashes_.exists(path) && can_do_without(name))
        return path + " is gone, and a build would now go on without it";
    }
    return "";
  }

  std::string doubtful_search() {
    if (is_file(folder_ / kLookupsFile)) return "";
    Paths own;
    for (const auto& [name, state] : inputs_.sources) own.emplace_back(path_at(base_, name));
    const Strings folders = today_.op != nullptr ? settings_with_cuda(*today_.op).include_dirs : Strings();
    return doubt_about_searches(own, folders, inputs_.system);
  }

  std::string changed_variable() {
    const VariableRule rule = today_.op != nullptr ? today_.op->origin.variables : VariableRule::ignored;
    if (rule == VariableRule::ignored || today_.variables == nullptr || !inputs_.variables) return "";
    Variables then = *inputs_.variables;
    Variables now = hidden_variables(*today_.variables);
    for (const auto& entry : now) then[entry.first];
    for (const auto& [name, words] : then) {
      if (today_.op->is_call() && (name == "CXXFLAGS" || name == "LDFLAGS")) continue;  // torch does not read them
      if (words == now[name] || (now[name].empty() && rule == VariableRule::when_set)) continue;
      const Setting before = read_setting(name, words, reveal_);
      const Setting after = read_setting(name, now[name], reveal_);
      if (before.flags != after.flags || leads_elsewhere(before, after))
        return name + " has changed since it was built";
    }
    return "";
  }

 private:
  // Few comparisons need them, and they are the larger file.
  const Lookups& lookups() {
    if (!lookups_) lookups_ = read_lookups(folder_, reveal_).value_or(Lookups());
    return *lookups_;
  }

  std::string path_at(const fs::path& base, const std::string& name) { return reveal_(placed_at(base, name)); }

  // Where a path of the build's lies today, if the manifest has moved with its sources.
  std::string moved(const std::string& path) {
    return base_ == lookups().base ? path : path_at(base_, relative_to(lookups().base, path));
  }

  std::string first_in(const Strings& folders, const Strings& names) {
    for (const std::string& folder : folders) {
      for (const std::string& name : names) {
        if (std::string path = fmt::format("{}/{}", folder, name); hashes_.exists(path)) return path;
      }
    }
    return "";
  }

  // A file in a folder that is new since the build, and that one of its searches would find; empty if there is none.
  std::string wanted_file_in(const std::string& folder) {
    std::set<std::string> names = lookups().system_names;
    for (const Lookup& lookup : lookups().own) names.insert(lookup.names.begin(), lookup.names.end());
    for (const std::string& name : names) {
      for (size_t cut = 0; cut != std::string::npos; cut = name.find('/', cut + 1)) {
        if (cut > 0 && !folder.ends_with("/" + fs::path(name.substr(0, cut)).filename().string() + "/")) continue;
        const std::string rest = name.substr(cut == 0 ? 0 : cut + 1);
        if (std::string file = first_in({tidied(folder)}, {rest, rest + ".gch"}); !file.empty()) return file;
      }
    }
    return "";
  }

  // Whether the search still succeeds, or need not, when `lost_folders` are no longer part of it.
  bool has_other_answer(const Lookup& lookup, const Strings& lost_folders) {
    if (!lookup.asker.empty() && !hashes_.exists(moved(lookup.asker))) return false;
    Strings folders = lookup.is_library ? lookups().library_folders : lookups().include_folders;
    if (lookup.is_quoted) append(folders, lookups().quoted_folders);
    std::erase_if(folders, [&](const std::string& folder) { return has_item(lost_folders, folder); });
    for (std::string& folder : folders) folder = moved(folder);
    append(folders, lookups().system_folders);
    return lookup.is_optional || !first_in(folders, lookup.names).empty();
  }

  bool can_do_without(const std::string& name) {
    const std::string as_built = hidden_folders(placed_at(lookups().base, name));
    const auto is_here = [&](const std::string& source) { return hashes_.exists(moved(source)); };
    return std::ranges::any_of(lookups().sources, is_here) &&
           std::ranges::any_of(lookups().own, [&](const Lookup& lookup) {
             return hidden_folders(lookup.found) == as_built && has_other_answer(lookup, {});
           });
  }

  // `module load` and the like change these lists all the time, mostly by folders that hold nothing of the op's.
  bool leads_elsewhere(const Setting& before, const Setting& after) {
    for (const auto& [folder, option] : before.options) {
      if (after.options.contains(folder) && after.options.at(folder) != option) return true;
    }
    const auto differs = [&](const Lookup& lookup) {
      const bool is_beside_asker =
          lookup.is_quoted && hidden_folders(lookup.found) ==
                                  hidden_folders(tidied(fs::path(lookup.asker).parent_path() / lookup.names[0]));
      if (is_beside_asker) return false;  // no folder comes before that one
      const Strings& old_folders = lookup.is_library ? before.library_folders : before.include_folders;
      const std::string then = first_in(old_folders, lookup.names);
      const std::string now = first_in(lookup.is_library ? after.library_folders : after.include_folders, lookup.names);
      if (now.empty()) return !then.empty() && tidied(then) == lookup.found && has_other_answer(lookup, old_folders);
      const std::string in_system = first_in(lookups().system_folders, lookup.names);
      const std::string read = !then.empty() ? then : !lookup.found.empty() ? moved(lookup.found) : in_system;
      return now != read && hashes_.of(now) != hashes_.of(read);
    };
    return std::ranges::any_of(lookups().own, differs) ||
           std::ranges::any_of(lookups().system_names, [&](const std::string& name) {
             return differs({"", {name}});
           });
  }

  const fs::path& folder_;
  const Inputs& inputs_;
  const Today& today_;
  fs::path base_;
  FileHashes& hashes_;
  Revealer reveal_;
  std::optional<Lookups> lookups_;
};

}  // namespace

std::string why_stale(const fs::path& folder, const Inputs& inputs, const Today& today, FileHashes& hashes) {
  Comparison comparison(folder, inputs, today, hashes);
  std::string cause = comparison.changed_entry();
  if (cause.empty()) cause = today.is_for_a_build ? comparison.changed_or_missing_file() : comparison.changed_file();
  if (cause.empty()) cause = comparison.doubtful_search();
  if (cause.empty()) cause = comparison.changed_variable();
  return elided(cause);
}

bool has_every_source(const Inputs& inputs, const Today& today, FileHashes& hashes) {
  Revealer reveal;
  return std::ranges::all_of(inputs.sources, [&](const auto& file) {
    return !is_content_hash(file.second) || hashes.holds(reveal(placed_at(today.root, file.first)), file.second);
  });
}

}  // namespace opsbuild
