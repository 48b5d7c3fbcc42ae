#include "compile/remarks.hpp"

#include "support/json.hpp"

namespace opsbuild {

void Remarks::keep(const std::string& object, const std::string& output, const Snapshot& own) const {
  constexpr size_t kLimitBytes = 4 << 20;
  const fs::path file = folder_ / (object + ".remarks");
  try {
    fs::remove(file);
    if (!trim(output).empty())
      replace_file(file, stored_text({{"output", output.substr(0, kLimitBytes)}, {"own", own}}));
  } catch (const fs::filesystem_error&) {
    // With no room to keep them, -v still shows them.
  }
}

Remarks::Kept Remarks::read(const std::string& object) const {
  const Json json = read_as<Json>(folder_ / (object + ".remarks")).value_or(Json());
  try {
    Kept kept{json.at("output"), json.at("own")};
    return hashes_.unchanged(kept.own) ? kept : Kept();
  } catch (const Json::exception&) {
    return {};
  }
}

std::string Remarks::output_of(const Commands& commands) const {
  std::string output;
  for (const Compile& compile : commands.compiles) output += read(compile.object).output + "\n";
  return output;
}

bool Remarks::has_kernel_usage(const Commands& commands) const {
  return std::ranges::all_of(commands.compiles, [&](const Compile& compile) {
    return compile.language != Language::cuda || has_text(read(compile.object).output, "ptxas info");
  });
}

}  // namespace opsbuild
