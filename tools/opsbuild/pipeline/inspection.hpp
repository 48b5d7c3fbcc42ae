// Finds out whether any library loads, and what it needs.
#pragma once

#include "build/test_runner.hpp"

namespace opsbuild {

struct Inspection {
  fs::path file;
  Elf elf;
  Linkage linkage;
  Strings operators;
  std::optional<Problem> problem;
  std::optional<FailedWork> failed_work;
};

// `runner` is started only if the library must be loaded, and `failed_work` then uses it.
Inspection inspect(const fs::path& file, const Platform& platform, const fs::path& scratch,
                   std::optional<TestRunner>& runner);

}  // namespace opsbuild
