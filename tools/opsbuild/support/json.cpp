#include "support/json.hpp"

namespace opsbuild {
namespace {

// Our files nest four deep. The JSON library copies values by recursion, so much deeper ones could overflow the stack.
bool is_shallow(const Json& json, int levels_left) {
  if (!json.is_structured()) return true;
  return levels_left > 0 &&
         std::all_of(json.begin(), json.end(), [&](const Json& inner) { return is_shallow(inner, levels_left - 1); });
}

std::string escaped_unless_utf8(std::string_view text) {
  if (to_text(text) == Json(text).dump(2, ' ', false, Json::error_handler_t::ignore) + "\n") return std::string(text);
  std::string escaped(1, '\0');
  for (const unsigned char byte : text) {
    if (byte >= 0x80) escaped += static_cast<char>(0xC0 | byte >> 6);
    escaped += static_cast<char>(byte >= 0x80 ? byte & 0xBF : byte);
  }
  return escaped;
}

std::string unescaped(std::string_view text) {
  if (!text.starts_with('\0')) return std::string(text);
  std::string bytes;
  for (size_t i = 1; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    bytes += static_cast<char>(byte >= 0xC0 ? byte << 6 | (text[++i] & 0x3F) : byte);
  }
  return bytes;
}

}  // namespace

Json with_each_text(const Json& json, std::string (*convert)(std::string_view)) {
  if (json.is_string()) return convert(json.get_ref<const std::string&>());
  if (!json.is_structured()) return json;
  Json converted(json.type());
  for (const auto& item : json.items()) {
    if (json.is_array()) converted.push_back(with_each_text(item.value(), convert));
    if (json.is_object()) converted[convert(item.key())] = with_each_text(item.value(), convert);
  }
  return converted;
}

std::string stored_text(const Json& json, int indent) {
  try {
    return json.dump(indent) + "\n";
  } catch (const Json::type_error&) {
    return with_each_text(json, escaped_unless_utf8).dump(indent) + "\n";
  }
}

Json parse_json(std::string_view text) {
  Json json = Json::parse(text, nullptr, false);
  if (json.is_discarded() || !is_shallow(json, 16)) return {};
  return has_text(text, "\"\\u0000") ? with_each_text(json, unescaped) : std::move(json);
}

}  // namespace opsbuild
