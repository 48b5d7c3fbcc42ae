#include "prefix/inputs.hpp"

#include <mutex>

namespace opsbuild {

std::string inputs_text(const Inputs& inputs) {
  return stored_text({{"recipe", inputs.recipe},
                      {"entry", inputs.entry},
                      {"sources", inputs.sources},
                      {"system", inputs.system},
                      {"matches", inputs.matches},
                      {"variables", inputs.variables.value_or(Variables())},
                      {"borrowed", inputs.borrowed},
                      {"reads_clock", inputs.reads_clock}},
                     0);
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
    Inputs inputs{json.at("recipe"), json.at("entry"), json.at("sources"), json.at("system"),
                  json.value("matches", "")};
    if (json.contains("variables")) inputs.variables = json["variables"].get<Variables>();
    inputs.borrowed = json.value("borrowed", Strings());
    inputs.reads_clock = json.value("reads_clock", false);
    lock.lock();
    return parsed[hash] = std::make_shared<const Inputs>(std::move(inputs));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

}  // namespace opsbuild
