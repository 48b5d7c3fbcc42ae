// From a manifest's bytes to TOML tables, with errors that name how the file was saved or typed.
#pragma once

#include <toml++/toml.h>

#include <string>
#include <string_view>

#include "support/error.hpp"
#include "support/files.hpp"

namespace opsbuild {

inline constexpr size_t kManifestLimitBytes = 4 << 20;
inline constexpr size_t kManifestNestingLimit = 16;

// "FILE:LINE: cause", with exit status 2.
Error manifest_error(const fs::path& file, size_t line, const std::string& cause, const std::string& fix);

// `option` is the one that named the file.
std::string read_toml_text(const fs::path& file, const std::string& option);

toml::table parse_toml(std::string_view text, const fs::path& file);

}  // namespace opsbuild
