// Which GPUs an installed library serves. No manifest says which of its files are meant for which GPU.
#pragma once

#include "model/served_gpus.hpp"

namespace opsbuild {

// The library's files, each kind once. Empty if it has no GPU code, or that cannot be read.
GpuFiles distinct_gpu_files(const fs::path& library);

// Two lists of architectures may be an accident, as when a library links an archive that was built for fewer GPUs.
// More show a project that compiles each kernel for the GPUs that suit it, and chooses among them at run time.
bool chooses_kernels_by_gpu(const GpuFiles& files);

// All the code as one file, which serves a GPU if any kernel runs there.
GpuFiles as_one_file(const GpuFiles& files);

}  // namespace opsbuild
