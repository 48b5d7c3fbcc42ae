#include "support/hash.hpp"

#include <fmt/format.h>
#include <zlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace opsbuild {
namespace {

std::string hex_digits(XXH128_hash_t hash) {
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

std::string hash_text(std::string_view text) {
  return hex_digits(XXH3_128bits(text.data(), text.size()));
}

std::string hash_words(const Strings& words) {
  return hash_text(join(words, std::string_view("\0", 1)));
}

std::string hash_file(const fs::path& file) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  const auto add = [&](std::string_view piece) { XXH3_128bits_update(&state, piece.data(), piece.size()); };
  return is_file(file) && read_pieces(file, add) ? hex_digits(XXH3_128bits_digest(&state)) : "";
}

std::string Checksum::text() const {
  return fmt::format("{}:{:08x}", size_bytes, crc32);
}

std::optional<Checksum> checksum_file(const fs::path& file) {
  Checksum sum;
  const auto add = [&](std::string_view piece) {
    sum.size_bytes += piece.size();
    sum.crc32 = crc32(sum.crc32, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
  };
  if (!read_pieces(file, add)) return std::nullopt;
  return sum;
}

}  // namespace opsbuild
