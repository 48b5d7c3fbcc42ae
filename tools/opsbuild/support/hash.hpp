// Content hashes: XXH3-128 to tell inputs apart, and CRC-32 for what Python must check with no dependency.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "support/files.hpp"

namespace opsbuild {

// 32 hex digits.
std::string hash_text(std::string_view text);
std::string hash_words(const Strings& words);
// Empty unless it is a regular file that can be read.
std::string hash_file(const fs::path& file);

struct Checksum {
  uint64_t size_bytes = 0;
  uint32_t crc32 = 0;

  std::string text() const;  // "SIZE:CRC32", the latter in hex
  bool operator==(const Checksum&) const = default;
};
// Empty, with errno set, when the file cannot be read.
std::optional<Checksum> checksum_file(const fs::path& file);

}  // namespace opsbuild
