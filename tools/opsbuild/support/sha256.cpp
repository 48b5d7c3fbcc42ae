#include "support/sha256.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace opsbuild {
namespace {

// FIPS 180-4 defines its constants as the first 32 bits of the fractions of roots of the first primes.
std::vector<uint32_t> fractions_of_roots(size_t count, double (*root)(double)) {
  std::vector<uint32_t> fractions;
  for (int number = 2; fractions.size() < count; ++number) {
    int divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor == number) fractions.push_back(static_cast<uint32_t>(std::ldexp(std::fmod(root(number), 1), 32)));
  }
  return fractions;
}

void mix_in_block(std::string_view block, std::vector<uint32_t>& state) {
  static const std::vector<uint32_t> kRounds = fractions_of_roots(64, std::cbrt);
  std::array<uint32_t, 64> words{};
  for (size_t i = 0; i < 64; ++i) words[i / 4] = words[i / 4] << 8 | static_cast<unsigned char>(block[i]);
  for (size_t i = 16; i < 64; ++i) {
    const uint32_t far = words[i - 15];
    const uint32_t near = words[i - 2];
    words[i] = words[i - 16] + (std::rotr(far, 7) ^ std::rotr(far, 18) ^ far >> 3) + words[i - 7] +
               (std::rotr(near, 17) ^ std::rotr(near, 19) ^ near >> 10);
  }
  std::array<uint32_t, 8> mixed{};
  std::copy(state.begin(), state.end(), mixed.begin());
  for (size_t i = 0; i < 64; ++i) {
    const auto [a, b, c, d, e, f, g, h] = mixed;
    const uint32_t first =
        h + (std::rotr(e, 6) ^ std::rotr(e, 11) ^ std::rotr(e, 25)) + ((e & f) ^ (~e & g)) + kRounds[i] + words[i];
    const uint32_t second = (std::rotr(a, 2) ^ std::rotr(a, 13) ^ std::rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    mixed = {first + second, a, b, c, d + first, e, f, g};
  }
  for (size_t i = 0; i < 8; ++i) state[i] += mixed[i];
}

}  // namespace

std::string sha256(std::string_view text) {
  static const std::vector<uint32_t> kStart = fractions_of_roots(8, std::sqrt);
  std::string padded = std::string(text) + '\x80';
  padded.resize((padded.size() + 8 + 63) / 64 * 64 - 8);
  for (int shift = 56; shift >= 0; shift -= 8) padded += static_cast<char>(uint64_t{text.size()} * 8 >> shift);
  std::vector<uint32_t> state = kStart;
  for (size_t at = 0; at < padded.size(); at += 64) mix_in_block(std::string_view(padded).substr(at, 64), state);
  return fmt::format("{:08x}", fmt::join(state, ""));
}

}  // namespace opsbuild
