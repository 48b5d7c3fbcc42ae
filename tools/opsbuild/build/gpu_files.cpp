#include "build/gpu_files.hpp"

namespace opsbuild {

GpuFiles read_gpu_files(const Commands& commands, const fs::path& work) {
  GpuFiles files;
  for (const Compile& compile : commands.compiles) {
    if (compile.language != Language::cuda) continue;
    for (const Fatbin& fatbin : try_read_fatbins(work / compile.object)) files.push_back({fatbin, compile.gpu_intent});
  }
  return files;
}

}  // namespace opsbuild
