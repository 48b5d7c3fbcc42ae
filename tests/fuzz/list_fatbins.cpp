// Prints what the fatbin reader finds in a file: a line for each container, with its role and its images.
#include <cstdio>

#include "support/fatbin.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape): an exception fails the test that runs this
int main(int argc, char** argv) {
  constexpr const char* kRoles[] = {"whole", "relocatable", "linked", "unused"};
  constexpr const char* kForms[] = {"sm", "compute", "lto"};
  if (argc != 2) return 2;
  for (const opsbuild::Fatbin& fatbin : opsbuild::read_fatbins(argv[1])) {
    std::printf("%s", kRoles[static_cast<int>(fatbin.role)]);
    for (const opsbuild::GpuImage& image : fatbin.images)
      std::printf(" %s_%d%s", kForms[static_cast<int>(image.form)], image.number, image.suffix.c_str());
    std::printf("\n");
  }
  return 0;
}
