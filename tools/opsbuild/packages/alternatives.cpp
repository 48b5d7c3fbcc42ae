#include "packages/alternatives.hpp"

#include "support/text.hpp"

namespace opsbuild {

std::string family_of_library(std::string_view path) {
  static const Strings kWordsOfVariants = {"cpu",     "gpu",   "cuda", "cu",  "rocm",  "hip",  "xpu", "sm",
                                           "a",       "f",     "t",    "avx", "pt",    "abi",  "cxx", "x",
                                           "cpython", "linux", "gnu",  "so",  "aarch", "torch"};
  Strings words = split(lowercase(path), "0123456789/._-+");
  std::erase_if(words, [](const std::string& word) { return has_item(kWordsOfVariants, word); });
  return join(words, " ");
}

}  // namespace opsbuild
