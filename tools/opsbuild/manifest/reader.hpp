// TOML to Manifest. Every fault is an Error with exit status 2 that gives file, line and fix.
#pragma once

#include <string_view>

#include "manifest/manifest.hpp"

namespace opsbuild {

inline constexpr size_t kOpLimit = 10'000;

// `file` is absolute: paths in the text are relative to its folder.
Manifest parse_manifest(std::string_view text, const fs::path& file);
Manifest read_manifest(const fs::path& file);
Manifest read_bundled_manifest();

}  // namespace opsbuild
