// Dotted version numbers, compared as numbers: 2.9 < 2.10, and 2.10 == 2.10.0.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <compare>
#include <string>
#include <string_view>

namespace opsbuild {

class Version {
 public:
  // Reads the leading numbers and ignores the rest, as in "2.13.0+cu130" and "2.14.0a0". No number is 0.0.0.
  explicit Version(std::string_view text) {
    const char* at = text.data();
    const char* const end = at + text.size();
    for (unsigned& part : parts_) {
      const auto [next, error] = std::from_chars(at, end, part);
      if (error != std::errc() || next == end || *next != '.') break;
      at = next + 1;
    }
  }

  unsigned first() const { return parts_[0]; }
  unsigned second() const { return parts_[1]; }
  std::string two_parts() const { return std::to_string(first()) + "." + std::to_string(second()); }

  auto operator<=>(const Version&) const = default;  // NOLINT(modernize-use-nullptr): misfires on <=>

 private:
  std::array<unsigned, 3> parts_{};
};

inline bool older(std::string_view version, std::string_view than) {
  return std::is_lt(Version(version) <=> Version(than));
}

// As `older`, by Python's rule for packages: "2.10.0a0", "2.10.0rc1" and "2.10.0.dev3" all come before 2.10.
inline bool before_release(std::string_view version, std::string_view release) {
  if (Version(version) != Version(release)) return older(version, release);
  const std::string_view rest = version.substr(std::min(version.find_first_not_of("0123456789."), version.size()));
  return rest.starts_with('a') || rest.starts_with('b') || rest.starts_with("rc") || rest.starts_with("dev");
}

}  // namespace opsbuild
