// A library does not say which source each part of its GPU code came from, so the objects are read to tell.
#pragma once

#include "model/served_gpus.hpp"

namespace opsbuild {

// The GPU code of the objects that the commands have made in `work`, each with the intent of its source.
GpuFiles read_gpu_files(const Commands& commands, const fs::path& work);

}  // namespace opsbuild
