#include "prefix/variants.hpp"

#include "support/version.hpp"

namespace opsbuild {
namespace {

bool is_for_same_machines(const Record& one, const Record& other) {
  return variant_name(one) == variant_name(other);
}

Strings versions_needed(const Needs& needs) {
  Strings names;
  for (const auto& [library, versions] : needs.versions) append(names, versions);
  return names;
}

// Whether every system whose C and C++ libraries will do for `other` will do for `one`.
bool asks_no_more(const Needs& one, const Needs& other) {
  if (older(other.glibc, one.glibc) || older(other.glibcxx, one.glibcxx)) return false;
  if (other.versions.empty()) return true;  // the oldest records say no more
  const Strings ours = versions_needed(one);
  const Strings theirs = versions_needed(other);
  const auto is_new_feature = [&](const std::string& name) {
    return name.starts_with("GLIBC_ABI_") && !has_item(theirs, name);
  };
  return !older(highest_version(theirs, "CXXABI_"), highest_version(ours, "CXXABI_")) &&
         std::ranges::none_of(ours, is_new_feature);
}

bool may_be_same_system(const Record& one, const Record& other) {
  return one.built_on.empty() || other.built_on.empty() || one.built_on == other.built_on;
}

bool is_same_environment(const Record& one, const Record& other) {
  return one.needs.family == other.needs.family && one.needs.torch == other.needs.torch &&
         one.needs.python == other.needs.python && may_be_same_system(one, other);
}

bool comes_with_the_environment(const std::string& name, const Record& record) {
  const Strings folders =
      record.built_on.empty() ? Strings{"../"} : record.installed_folders;  // older records lack both
  const std::string hidden = hidden_folders(name);
  return search("\\.(a|o|so[.0-9]*)$", name) ||
         std::ranges::any_of(folders, [&](const std::string& folder) { return hidden.starts_with(folder); });
}

}  // namespace

bool is_same_variant(const Record& one, const Record& other) {
  return is_for_same_machines(one, other) && asks_no_more(one.needs, other.needs) &&
         asks_no_more(other.needs, one.needs);
}

bool takes_the_place_of(const Record& built, const Record& earlier) {
  const bool is_edit = has_item(built.outdates, earlier.build) && may_be_same_system(built, earlier);
  return is_for_same_machines(built, earlier) && (is_edit || asks_no_more(built.needs, earlier.needs));
}

bool can_speak_for(const Record& later, const Record& earlier) {
  return later.needs.deepspeed == earlier.needs.deepspeed && later.build != earlier.build;
}

Strings installed_folders(const fs::path& root, const Snapshot& files, const Python& python) {
  Paths places = {python.environment,   python.base_environment,
                  python.site_packages, variable("CONDA_PREFIX"),
                  "/usr/include",       "/usr/lib",
                  "/usr/local"};
  append(places, list_folder("/opt"));
  Strings folders;
  for (const fs::path& place : places) {
    const auto lies_there = [&](const auto& file) { return is_within(file.first, place); };
    if (place.is_absolute() && !is_within(root, place) && std::ranges::any_of(files, lies_there))
      append_new(folders, hidden_folders(relative_to(root, (place / "").native())));
  }
  return folders;
}

Inputs comparable_inputs(Inputs inputs, const Record& earlier, const Record& later) {
  if (!is_same_environment(earlier, later))
    std::erase_if(inputs.sources, [&](const auto& file) { return comes_with_the_environment(file.first, earlier); });
  return inputs;
}

std::string why_outdated_by(const Record& later, const Inputs* later_inputs, const Record& earlier,
                            const Inputs* earlier_inputs) {
  if (!can_speak_for(later, earlier)) return "";
  if (later_inputs != nullptr && earlier_inputs != nullptr) {
    // The flags of what the hook serves follow the machine, and the hook compares them itself.
    if (!(later.fingerprint && earlier.fingerprint) && later_inputs->entry != earlier_inputs->entry)
      return "its entry in the manifest has changed since it was built";
    Snapshot later_files;  // whether a path is stored hidden depends on its state
    for (const auto& [name, state] : later_inputs->sources) later_files[hidden_folders(name)] = state;
    for (const auto& [name, state] : comparable_inputs(*earlier_inputs, earlier, later).sources) {
      const auto theirs = later_files.find(hidden_folders(name));
      const std::set<std::string> states = {state, theirs == later_files.end() ? state : theirs->second};
      if (states.size() > 1 && (!states.contains(kPresent) || states.contains(kAbsent)))
        return elided("/" + name).substr(1) + " has changed since it was built";
    }
  }
  return has_item(later.outdates, earlier.build) ? "a later build has found its sources changed" : "";
}

std::vector<Record> with_outdated_marked(std::vector<Record> records, const Prefix& prefix) {
  if (records.size() < 2) return records;
  std::vector<std::shared_ptr<const Inputs>> inputs;
  for (size_t at = 0; at < records.size(); ++at) {
    inputs.push_back(read_inputs(prefix.folder(records[at])));
    // A build that is outdated itself says nothing, since the edit that it shows may have been undone.
    for (size_t later = 0; later < at && records[at].why_outdated.empty(); ++later) {
      if (records[later].why_outdated.empty())
        records[at].why_outdated = why_outdated_by(records[later], inputs[later].get(), records[at], inputs[at].get());
    }
  }
  return records;
}

bool is_left_behind(const Record& record, const std::vector<Record>& records) {
  return !record.why_outdated.empty() && std::ranges::any_of(records, [&](const Record& other) {
    return other.why_outdated.empty() && is_for_same_machines(record, other) && may_be_same_system(record, other);
  });
}

}  // namespace opsbuild
