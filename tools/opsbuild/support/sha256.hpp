// SHA-256, for hashes that stand for a secret. XXH3 and CRC-32 can be undone for a short text, and Python has this one.
#pragma once

#include <string>
#include <string_view>

namespace opsbuild {

// 64 hex digits.
std::string sha256(std::string_view text);

}  // namespace opsbuild
