// Writes captured ops as a manifest, without losing anything that the user has edited in an earlier one.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "model/op.hpp"

namespace opsbuild {

// How such a manifest begins. Only a file that begins so is ever replaced.
inline constexpr std::string_view kCapturedHeading = "# Written by `opsbuild capture`";

// Why `file` may not be written; empty if it is absent, empty, or an earlier capture's, also behind a link.
std::optional<Problem> why_not_replaceable(const fs::path& file);

// `ops` come from `read_captured_calls`. Their sources that lie in `calls` are copied to a folder beside `file`.
// Paths in `package_folders` are written relative to those. Returns the warnings.
std::vector<Problem> write_captured_manifest(const std::vector<Op>& ops, const fs::path& calls, const fs::path& file,
                                             const Paths& package_folders);

}  // namespace opsbuild
