#include "model/commands.hpp"

#include <fmt/format.h>

#include "support/hash.hpp"
#include "support/plain_paths.hpp"

namespace opsbuild {

std::string object_name(const fs::path& source, const Strings& key) {
  const std::string stem = source.stem().string().substr(0, 64);
  const bool usable = is_plain(stem) && std::isalnum(static_cast<unsigned char>(stem[0])) != 0;
  return fmt::format("{}-{}.o", usable ? stem : "source", hash_words(key).substr(0, 20));
}

}  // namespace opsbuild
