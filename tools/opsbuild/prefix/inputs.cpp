#include "prefix/inputs.hpp"

#include <mutex>
#include <utility>

#include "invocation/hidden_flags.hpp"
#include "invocation/meaning.hpp"

namespace opsbuild {
namespace {

using PathChange = std::function<std::string(std::string_view)>;

// A place where nothing was found is no file of the op's, and its name may come from a variable.
Snapshot with_hidden_paths(const Snapshot& files) {
  Snapshot hidden;
  for (const auto& [path, state] : files)
    hidden[state == kAbsent ? hidden_folders(path) : hidden_if_outside(path)] = state;
  return hidden;
}

void change_paths(Lookups& lookups, const PathChange& for_file, const PathChange& for_folder) {
  const auto change_all = [](Strings& paths, const PathChange& change) {
    for (std::string& path : paths) path = change(path);
  };
  for (Lookup& lookup : lookups.own) {
    lookup.asker = for_file(lookup.asker);
    lookup.found = for_file(lookup.found);
    for (std::string& name : lookup.names) name = name.starts_with('/') ? for_file(name) : name;
    change_all(lookup.folders, for_folder);
  }
  for (const auto folders :
       {&Lookups::quoted_folders, &Lookups::include_folders, &Lookups::late_folders, &Lookups::library_folders,
        &Lookups::system_folders, &Lookups::named_folders, &Lookups::variable_folders}) {
    change_all(lookups.*folders, for_folder);
  }
  lookups.base = for_folder(lookups.base);
  change_all(lookups.sources, for_file);
  for (const auto& [file, checksum] : std::exchange(lookups.checksums, {}))
    lookups.checksums[for_file(file)] = checksum;
}

}  // namespace

Variables hidden_variables(Variables variables) {
  for (auto& [name, words] : variables) words = hidden_flags(dialect_of_variable(name), words);
  return variables;
}

std::string lookups_text(Lookups lookups) {
  change_paths(lookups, hidden_folders, hidden_path);
  lookups.variable_flags = hidden_flags(Dialect::cc, lookups.variable_flags);
  return stored_text(lookups);
}

std::optional<Lookups> read_lookups(const fs::path& build_folder, Revealer& reveal) {
  std::optional<Lookups> lookups = read_as<Lookups>(build_folder / kLookupsFile);
  if (lookups) change_paths(*lookups, std::ref(reveal), std::ref(reveal));
  return lookups;
}

std::string inputs_text(const Inputs& inputs) {
  Json json = {{"recipe", inputs.recipe},
               {"entry", inputs.entry},
               {"sources", with_hidden_paths(inputs.sources)},
               {"system", with_hidden_paths(inputs.system)},
               {"matches", inputs.matches},
               {"borrowed", inputs.borrowed},
               {"reads_clock", inputs.reads_clock},
               {"is_hidden", true}};
  if (inputs.variables) json["variables"] = hidden_variables(*inputs.variables);
  return stored_text(json, 0);
}

std::shared_ptr<const Inputs> read_inputs(const fs::path& build_folder) {
  // One command asks several times about each build, and parsing is much of a build that has nothing to do.
  static auto& parsed = *new std::map<std::string, std::shared_ptr<const Inputs>>;  // never freed, which takes long
  static std::mutex mutex;
  const std::string text = try_read_stored(build_folder / kInputsFile, 256 << 20).value_or("");
  const std::string hash = hash_text(text);
  std::unique_lock lock(mutex);
  if (parsed.contains(hash)) return parsed.at(hash);
  lock.unlock();
  const Json json = parse_json(text);
  try {
    Inputs inputs{json.at("recipe"), json.at("entry"), with_hidden_paths(json.at("sources")), json.at("system"),
                  json.value("matches", "")};
    if (json.contains("variables")) inputs.variables = hidden_variables(json["variables"]);
    inputs.borrowed = json.value("borrowed", Strings());
    inputs.reads_clock = json.value("reads_clock", false);
    inputs.is_hidden = json.value("is_hidden", false);
    lock.lock();
    return parsed[hash] = std::make_shared<const Inputs>(std::move(inputs));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

}  // namespace opsbuild
