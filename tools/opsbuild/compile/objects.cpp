#include "compile/objects.hpp"

#include <utility>

#include "machine/compiler.hpp"
#include "support/json.hpp"

namespace opsbuild {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StandardRepairs, is_raised, hides_lerp)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KeptObject, hash, inputs, repairs, listing, is_lean, setting)

namespace {

constexpr char kStableMark = '\n';  // tells the folder that is named "." from a relative path

// Where several folders hold a path, the deepest counts.
void move_paths(const std::map<std::string, std::string>& new_places, KeptObject& kept) {
  const auto moved = [&](const std::string& path) {
    const auto holds_it = [&](const auto& place) {
      return path.starts_with(place.first) && path[place.first.size()] == '/';
    };
    const auto place = std::find_if(new_places.rbegin(), new_places.rend(), holds_it);
    return place == new_places.rend() ? path : place->second + path.substr(place->first.size());
  };
  for (Snapshot* snapshot : {&kept.inputs.own, &kept.inputs.system}) {
    for (const auto& [path, state] : std::exchange(*snapshot, {})) (*snapshot)[moved(path)] = state;
  }
  for (std::string& path : kept.listing) path = moved(path);
}

// A relative path may lead out of the folders, to a file that is another one once they have moved. So a file outside
// them must lie in a folder that the command or a variable names by its whole path, and not be reached with "..".
bool reaches_out(const Compile& compile, const StepInputs& inputs) {
  const auto is_in = [](const std::string& file, const Strings& folders) {
    return std::ranges::any_of(folders, [&](const std::string& folder) { return is_within(file, folder); });
  };
  Strings movable;
  for (const auto& [name, folder] : compile.movable) movable.push_back(folder);
  Strings folders = compile.command.values({kHeaderFolders, kForcedFiles, Role::option_file});
  for (const char* name : kHeaderVariables) append(folders, split(variable(name), ":"));
  std::erase_if(folders, [](const std::string& folder) { return !folder.starts_with('/'); });
  for (std::string& folder : folders) folder = tidied(folder);
  append(folders, movable);
  folders.push_back(compile.root);  // unless it is movable, it is part of the command
  const auto climbs_out = [&](const Lookup& lookup) {
    return has_text(lookup.names[0], "..") && !lookup.found.empty() && is_in(lookup.asker, movable) &&
           !is_in(lookup.found, movable);
  };
  return std::ranges::any_of(inputs.own, [&](const auto& entry) { return !is_in(entry.first, folders); }) ||
         std::ranges::any_of(inputs.lookups.own, climbs_out);
}

// Added to the name of an object that is valid only while the folders stay where they are.
std::string place_mark(const Movable& movable) {
  Strings folders;
  for (const auto& [name, folder] : movable) folders.push_back(folder);
  return hash_words(folders).substr(0, 16) + "-";
}

}  // namespace

ObjectStore::ObjectStore(fs::path folder, FileHashes& hashes, const Machine& machine)
    : folder_(std::move(folder)),
      hashes_(hashes),
      setting_(hash_words({machine.torch.build_id, machine.python.version}).substr(0, 8)) {}

fs::path ObjectStore::set_aside(const fs::path& file, const std::string& setting) const {
  return folder_ / (setting + "-" + file.filename().native());
}

fs::path ObjectStore::file_of(const Compile& compile) const {
  const std::string pinned = compile.movable.empty() ? "" : place_mark(compile.movable) + compile.object;
  return folder_ / (!pinned.empty() && is_file(folder_ / (pinned + ".json")) ? pinned : compile.object);
}

std::optional<KeptObject> ObjectStore::read(const Compile& compile, const fs::path& file) {
  std::optional<KeptObject> kept = read_as<KeptObject>(file.native() + ".json");
  std::map<std::string, std::string> places;
  for (const auto& [stable_name, folder] : compile.movable) places[kStableMark + stable_name] = folder;
  if (kept && !places.empty()) move_paths(places, *kept);
  return kept;
}

std::optional<std::pair<fs::path, KeptObject>> ObjectStore::find(const Compile& compile) {
  const fs::path newest = file_of(compile);
  for (const fs::path& file : {newest, set_aside(newest, setting_)}) {
    std::optional<KeptObject> kept = read(compile, file);
    if (kept && hashes_.unchanged(kept->inputs.own) && hashes_.unchanged(kept->inputs.system) &&
        hash_file(file) == kept->hash)
      return std::pair(file, std::move(*kept));
  }
  return std::nullopt;
}

std::optional<KeptObject> ObjectStore::take(const Compile& compile, const fs::path& work) {
  auto found = find(compile);
  if (!found) return std::nullopt;
  const std::string file = found->first;
  const std::string bytes = try_read_file(file).value_or("");
  if (hash_text(bytes) != found->second.hash) return std::nullopt;  // another build may just have replaced it
  write_file(work / compile.object, bytes);
  std::error_code another_users;
  for (const std::string& used : {file, file + ".json"})
    fs::last_write_time(used, fs::file_time_type::clock::now(), another_users);
  return std::move(found->second);
}

void ObjectStore::keep(const Compile& compile, KeptObject kept, const fs::path& work) {
  const std::string bytes = read_file(work / compile.object);
  kept.hash = hash_text(bytes);
  kept.setting = setting_;
  std::string name = compile.object;
  try {
    if (!compile.movable.empty()) {
      const std::string pinned = place_mark(compile.movable) + name;
      if (reaches_out(compile, kept.inputs)) name = pinned;
      if (name != pinned) fs::remove(folder_ / (pinned + ".json"));
      std::map<std::string, std::string> places;
      for (const auto& [stable_name, folder] : compile.movable) places[folder] = kStableMark + stable_name;
      move_paths(places, kept);
      kept.inputs.lookups = {};  // only a published build needs them
    }
    if (const auto earlier = read_as<KeptObject>(folder_ / (name + ".json")); earlier && earlier->setting != setting_) {
      std::error_code gone;
      for (const std::string& file : {name, name + ".json"})
        fs::rename(folder_ / file, set_aside(file, earlier->setting), gone);
    }
    replace_file(folder_ / name, bytes);
    replace_file(folder_ / (name + ".json"), stored_text(kept));
  } catch (const fs::filesystem_error&) {
    // With no room to keep it, the next build compiles it again.
  }
}

bool ObjectStore::has_other_surroundings(const Compile& compile) {
  const KeptObject kept = read(compile, file_of(compile)).value_or(KeptObject());
  const auto differs = [&](const auto& entry) {
    return !is_content_hash(entry.second) && !hashes_.holds(entry.first, entry.second);
  };
  return std::ranges::any_of(kept.inputs.own, differs) || std::ranges::any_of(kept.inputs.system, differs);
}

}  // namespace opsbuild
