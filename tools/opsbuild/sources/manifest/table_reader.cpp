#include "sources/manifest/table_reader.hpp"

#include <fmt/format.h>

namespace opsbuild {

void TableReader::fail(const toml::node& node, const std::string& cause, const std::string& fix) const {
  throw manifest_error(file_, node.source().begin.line, cause, fix);
}

void TableReader::check_keys(const toml::table& table, const Strings& known, const std::string& where,
                             const std::map<std::string, std::string>& advice) const {
  for (const auto& [key, node] : table) {
    if (has_item(known, key.str())) continue;
    const auto special = advice.find(std::string(key.str()));
    throw manifest_error(
        file_, key.source().begin.line, fmt::format("unknown key `{}` {}", key.str().substr(0, 100), where),
        fmt::format(
            "{} The keys here are {}",
            special != advice.end() ? special->second : fmt::format("did you mean `{}`?", nearest(key.str(), known)),
            join_prose(known)));
  }
}

const toml::table& TableReader::as_table(const toml::node& node, const std::string& header) const {
  if (!node.is_table()) {
    fail(node, fmt::format("`{}` must be a table", header),
         fmt::format("put its keys under a line [{}], in single brackets", header));
  }
  return *node.as_table();
}

std::string TableReader::as_text(const toml::node& node, std::string_view key) const {
  if (!node.is_string()) {
    fail(node, fmt::format("`{}` takes text in quotes", key),
         node.is_number() ? "put the number in quotes: without them, 2.10 is the same as 2.1"
         : node.is_table()
             ? "write the text alone, with no braces, as in sources = [\"a.cpp\"]; files that need flags of "
               "their own go in a table [op.NAME.group.GROUP]"
         : node.is_array() ? "write the text alone, with no brackets of its own"
                           : "put the value in quotes");
  }
  std::string text = trim(node.as_string()->get());
  if (text.empty()) fail(node, fmt::format("`{}` has an empty value", key), "fill it in or remove it");
  if (text.find_first_of(std::string_view("\n\r\0", 3)) != std::string::npos) {
    fail(node, fmt::format("`{}` has a line break or NUL inside a value", key),
         "give each item its own quotes; write paths with `/`, since \\n and \\r are escapes");
  }
  return text;
}

bool TableReader::read_switch(const toml::table& table, const char* key) const {
  const toml::node* value = table.get(key);
  if (value == nullptr) return false;
  if (!value->is_boolean()) fail(*value, fmt::format("`{}` is true or false", key), "write it with no quotes");
  return value->as_boolean()->get();
}

std::string TableReader::read_text(const toml::table& table, const char* key, const char* pattern,
                                   const char* example) const {
  const toml::node* node = table.get(key);
  if (node == nullptr) return "";
  std::string text = as_text(*node, key);
  if (text.size() > 128 || !search(pattern, text)) {
    fail(*node, fmt::format("`{}` cannot be \"{}\"", key, text.substr(0, 100)),
         fmt::format("write it like {} = \"{}\"", key, example));
  }
  return text;
}

std::vector<const toml::node*> TableReader::items_of(const toml::table& table, std::string_view key) {
  const toml::node* node = table.get(key);
  if (node == nullptr) return {};
  if (!node->is_array()) return {node};
  std::vector<const toml::node*> items;
  for (const toml::node& item : *node->as_array()) items.push_back(&item);
  return items;
}

}  // namespace opsbuild
