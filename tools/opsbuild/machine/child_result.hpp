// Our probes print their result as JSON on one marked line, since drivers and site hooks print things too.
#pragma once

#include <optional>
#include <string>

#include "support/json.hpp"

namespace opsbuild {

inline constexpr std::string_view kResultMark = "opsbuild-result:";

inline std::string result_line(const Json& result) {
  return "\n" + std::string(kResultMark) + to_text(result, -1);
}

inline std::optional<Json> find_result(std::string_view output) {
  const size_t at = output.rfind(kResultMark);
  if (at == std::string_view::npos) return std::nullopt;
  const std::optional<Json> result = parse_as<Json>(first_line(output.substr(at + kResultMark.size())));
  return result && result->is_object() ? result : std::nullopt;
}

}  // namespace opsbuild
