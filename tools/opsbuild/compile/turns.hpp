// Keeps compiles that separate processes start within the cores and the memory, however many a build tool asks for.
//
// Each job and each share of the memory is one byte of a file, which its user locks. So what a killed process held is
// free at once. Only one process at a time collects its bytes, so a large compile is not starved by small ones.
#pragma once

#include "compile/memory.hpp"

namespace opsbuild {

class CompilerTurn {
 public:
  static constexpr int kAlone = 1 << 20;

  // Waits for room for one job of that `weight_of`. `jobs` is 0 to follow the cores and the memory.
  CompilerTurn(const fs::path& file, const Resources& resources, int jobs, int weight);

 private:
  void take(int first, int count, int wanted) const;

  Descriptor file_;
};

}  // namespace opsbuild
