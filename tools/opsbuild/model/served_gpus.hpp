// Which GPUs a library serves, judged file by file.
//
// A kernel fails at its launch if its own file has no code for the GPU, whatever the other files have. So a GPU is
// served only if every file that may be called on it has code for it. Projects do have files for some GPUs only, and
// choose among them at run time; `GpuIntent` says which GPUs a file is meant for.
#pragma once

#include "model/commands.hpp"
#include "support/fatbin.hpp"

namespace opsbuild {

struct GpuFile {
  Fatbin code;
  GpuIntent intent = {};
};
using GpuFiles = std::vector<GpuFile>;

struct ServedGpus {
  Archs archs;
  Archs ptx_only;  // those of them for which the driver must first compile some file's PTX

  bool has(int gpu, std::string_view torch_cuda) const;
};

// False if there is none, or only such as the driver is never given.
bool has_loadable_code(const GpuFiles& files);

// Every GPU that runs one of the result's architectures is served. The result keeps to the architectures in `asked`
// where those are true, and has others only where they add a GPU.
ServedGpus served_gpus(const GpuFiles& files, const Archs& asked, std::string_view torch_cuda);

// What the commands' flags promise, before anything is compiled. `targets` count as asked for, beside the flags' own.
ServedGpus planned_gpus(const Commands& commands, std::string_view torch_cuda, const Archs& targets = {});

// The files of a finished library. Each has the intent of one of `own` with the same code, if there is one left.
GpuFiles with_intents(const Fatbins& library, GpuFiles own);

// Those that any of the files has code for.
Archs archs_in(const GpuFiles& files);

// `targets`, and the architectures of all the commands.
Archs archs_asked_for(const Commands& commands, Archs targets = {});

}  // namespace opsbuild
