// A main function in place of libFuzzer's, with the same arguments. It runs each file of a corpus once.
#include <cstdint>
#include <cstdio>

#include "support/files.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

// NOLINTNEXTLINE(bugprone-exception-escape): an exception is a finding, and ends the program as it does under libFuzzer
int main(int argc, char** argv) {
  const opsbuild::Paths inputs = argc > 1 ? opsbuild::list_folder(argv[1]) : opsbuild::Paths();
  for (const auto& input : inputs) {
    std::fprintf(stderr, "running %s\n", input.c_str());
    const std::string bytes = opsbuild::read_file(input);
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  }
  std::fprintf(stderr, "ran %zu inputs\n", inputs.size());
  return inputs.empty() ? 1 : 0;
}
