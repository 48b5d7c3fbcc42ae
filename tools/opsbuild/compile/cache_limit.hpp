// Keeps the objects in the build folder within a size.
#pragma once

#include <cstdint>

#include "support/files.hpp"

namespace opsbuild {

// OPSBUILD_CACHE_GB, or else 5 GB. Throws a usage error for a value that is no number.
uint64_t cache_limit_bytes();

// Deletes what no build has used for a month, and then what was used longest ago, until the rest fits.
void trim_cache(const fs::path& build_dir, uint64_t limit_bytes);

}  // namespace opsbuild
