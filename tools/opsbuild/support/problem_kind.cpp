#include "support/problem_kind.hpp"

#include "support/installation.hpp"
#include "support/text.hpp"

namespace opsbuild {
namespace {

#define OPSBUILD_SPELLING(name) #name,
constexpr const char* kKindSpellings[] = {"", OPSBUILD_PROBLEM_KINDS(OPSBUILD_SPELLING)};
#undef OPSBUILD_SPELLING

}  // namespace

std::string kind_name(Kind kind) {
  return replace_all(kKindSpellings[static_cast<size_t>(kind)], "_", "-");
}

Kind kind_named(std::string_view name) {
  for (size_t index = 0; index < std::size(kKindSpellings); ++index) {
    if (kind_name(static_cast<Kind>(index)) == name) return static_cast<Kind>(index);
  }
  return Kind::other;
}

std::string troubleshooting_page() {
  return own_files() / "python/opsbuild/docs/troubleshooting.md";
}

std::string kind_reference(Kind kind) {
  return kind_name(kind) + " (see " + troubleshooting_page() + ")";
}

}  // namespace opsbuild
