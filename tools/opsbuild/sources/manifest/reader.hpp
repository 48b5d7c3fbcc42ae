// Reads a TOML manifest into ops: defaults are merged, patterns expanded, and paths made absolute. Every fault is an
// Error with exit status 2 that gives the file, the line and the fix.
#pragma once

#include <string_view>

#include "sources/manifest/list_reader.hpp"
#include "sources/source.hpp"

namespace opsbuild {

inline constexpr size_t kOpLimit = 10'000;

// `file` is absolute: paths in the text are relative to its folder.
Catalog parse_manifest(std::string_view text, const fs::path& file, const PackageFolders& packages = {});
Catalog read_manifest(const fs::path& file, VariableRule variables, const PackageFolders& packages = {});
Catalog read_bundled_manifest();

}  // namespace opsbuild
