#include "prefix/inputs.hpp"

namespace opsbuild {

std::string inputs_text(const Inputs& inputs) {
  return stored_text({{"recipe", inputs.recipe},
                      {"entry", inputs.entry},
                      {"sources", inputs.sources},
                      {"system", inputs.system},
                      {"matches", inputs.matches},
                      {"variables", inputs.variables.value_or(Variables())},
                      {"borrowed", inputs.borrowed}},
                     0);
}

std::optional<Inputs> read_inputs(const fs::path& build_folder) {
  const Json json = read_as<Json>(build_folder / kInputsFile).value_or(Json());
  try {
    Inputs inputs{json.at("recipe"), json.at("entry"), json.at("sources"), json.at("system"),
                  json.value("matches", "")};
    if (json.contains("variables")) inputs.variables = json["variables"].get<Variables>();
    inputs.borrowed = json.value("borrowed", Strings());
    return inputs;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace opsbuild
