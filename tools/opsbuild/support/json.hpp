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

// The `reason`, `fix`, `kind` and `fix_tried` of a problem, as every JSON output has them. They are null where there is
// no problem.
template <typename Object>
Object with_problem(Object object, const std::optional<Problem>& problem) {
  object["reason"] = problem ? Object(problem->cause) : Object();
  object["fix"] = problem ? Object(problem->fix) : Object();
  object["kind"] = problem && problem->kind != Kind::other ? Object(kind_name(problem->kind)) : Object();
  object["fix_tried"] = problem ? Object(problem->is_tried) : Object();
  return object;
}

// For files that are read back, whose paths must come back exactly. Text that is not UTF-8 is written as a NUL, which
// no path holds, and then one character for each byte. `parse_as` and the loader's `as_path` undo that.
std::string stored_text(const Json& json, int indent = -1);

// Every string and every key, after `convert`.
Json with_each_text(const Json& json, std::string (*convert)(std::string_view));

// Null when the text is not JSON, or nests deeper than our files do.
Json parse_json(std::string_view text);

// Empty when the text is not JSON of that type.
template <typename T>
std::optional<T> parse_as(std::string_view text) {
  try {
    const Json json = parse_json(text);
    if (json.is_null()) return std::nullopt;
    return json.get<T>();
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

template <typename T>
std::optional<T> read_as(const fs::path& file) {
  constexpr size_t kLimitBytes = 256 << 20;
  return parse_as<T>(try_read_stored(file, kLimitBytes).value_or(""));
}

}  // namespace opsbuild
