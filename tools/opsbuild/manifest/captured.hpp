// Writes the manifest of the calls to torch.utils.cpp_extension that _jit/capture.py has noted.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "support/error.hpp"
#include "support/files.hpp"

namespace opsbuild {

// How such a manifest begins. Only a file that begins so is ever replaced.
inline constexpr std::string_view kCapturedHeading = "# Written by `opsbuild capture`";

struct Captured {
  Strings ops;
  std::vector<Problem> warnings;
};

// Why `file` may not be written; empty if it is absent, empty, or an earlier capture's, also behind a link.
std::optional<Problem> why_not_replaceable(const fs::path& file);

// `calls` has a folder for each distinct call, with call.json and a copy of its sources. Sources that were only text,
// or are gone by now, are kept in a folder beside `file`. No op gets a name that is in `taken`.
Captured write_captured_manifest(const fs::path& calls, const fs::path& file, Strings taken);

}  // namespace opsbuild
