// Takes typed values from a parsed TOML file. Each fault is thrown with the file, the line and the fix.
#pragma once

#include "sources/manifest/syntax.hpp"

namespace opsbuild {

class TableReader {
 public:
  explicit TableReader(const fs::path& file) : file_(file), base_(file.parent_path()) {}

  [[noreturn]] void fail(const toml::node& node, const std::string& cause, const std::string& fix) const;

  // `advice` is by key, for those that are known but belong elsewhere.
  void check_keys(const toml::table& table, const Strings& known, const std::string& where,
                  const std::map<std::string, std::string>& advice = {}) const;
  const toml::table& as_table(const toml::node& node, const std::string& header) const;
  std::string as_text(const toml::node& node, std::string_view key) const;
  // Empty when the key is absent.
  std::string read_text(const toml::table& table, const char* key, const char* pattern, const char* example) const;
  // False if the key is absent.
  bool read_switch(const toml::table& table, const char* key) const;
  // The items of a list; a single value counts as a list of one.
  static std::vector<const toml::node*> items_of(const toml::table& table, std::string_view key);

 protected:
  fs::path file_;
  fs::path base_;
};

}  // namespace opsbuild
