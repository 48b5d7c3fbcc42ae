// nlohmann/json, with the choices that every file of ours shares.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "support/files.hpp"

namespace opsbuild {

using Json = nlohmann::json;

// Compiler output and paths need not be UTF-8; JSON must be.
inline std::string to_text(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

inline Json text_or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

// Empty when the text is not JSON of that type. Our files nest three deep, and the library's copies recurse.
template <typename T>
std::optional<T> parse_as(std::string_view text) {
  constexpr int kDepthLimit = 16;
  bool too_deep = false;
  const auto shallow = [&](int depth, Json::parse_event_t, Json&) { return !(too_deep |= depth > kDepthLimit); };
  try {
    const Json json = Json::parse(text, shallow);
    if (too_deep) return std::nullopt;
    return json.get<T>();
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

template <typename T>
std::optional<T> read_as(const fs::path& file) {
  return parse_as<T>(try_read_file(file).value_or(""));
}

}  // namespace opsbuild
