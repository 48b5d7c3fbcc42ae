// Reads a manifest's list keys, and the groups that have them too. It lists folders to expand patterns, but reads no
// source.
#pragma once

#include <functional>

#include "model/op.hpp"
#include "sources/manifest/table_reader.hpp"
#include "support/glob.hpp"

namespace opsbuild {

// A path that begins so is relative to the folder of the target Python that has its first part.
inline constexpr std::string_view kSitePackages = "<site-packages>/";
// Returns those folders. It is called only for such a path, since the answer may take a probe.
using PackageFolders = std::function<Paths()>;

bool is_identifier(std::string_view name);
Strings with_list_keys(Strings keys);

class ListReader : public TableReader {
 public:
  ListReader(const fs::path& file, PackageFolders packages) : TableReader(file), packages_(std::move(packages)) {}

  // `header` is the table's. `outer` has the exclusions that apply besides the table's own.
  Settings read_settings(const toml::table& table, const std::string& header, const Settings& outer = {});

  // What the pattern matches, of the paths that are `wanted`. `kind` names those in the error if there is none.
  Paths find(const toml::node& node, const std::string& pattern, bool (*wanted)(const fs::path&), const char* kind);

 protected:
  // `earlier` are the items before it.
  void refuse_several_flags(const toml::node& node, const std::string& text, Dialect dialect,
                            const Strings& earlier) const;

  bool is_reading_a_call_ = false;  // its flags are what a program has passed, and no slips

 private:
  fs::path base_of(const std::string& pattern);
  void add_sources(const toml::node& node, const std::string& pattern, const Strings& endings, Settings& settings);
  std::string read_define(const toml::node& node, std::string text) const;
  Strings with_whole_paths(Dialect dialect, const Strings& flags);
  std::string read_dependency(const toml::node& node, const std::string& text) const;
  void add_item(const toml::node& node, const ListKey& key, Settings& settings);
  void add_groups(const toml::node& node, const std::string& header, Settings& settings);

  PackageFolders packages_;
  std::optional<Paths> package_folders_;
  Globber globber_;
};

}  // namespace opsbuild
