// Reads which GPU code a shared library, a program or an object file holds.
//
// nvcc puts the GPU code of each source file into a container, a "fat binary", with one image for each architecture.
// The linker lays the containers end to end in the sections .nv_fatbin and __nv_relfatbin. NVIDIA does not document
// the format, so the tests compare this reader with cuobjdump.
//
// Only headers are read, and those are never compressed. So the work grows with the number of images, and not with
// their size. Any bytes are safe input.
#pragma once

#include "support/elf.hpp"

namespace opsbuild {

enum class CodeForm { machine, ptx, link_time };

struct GpuImage {
  CodeForm form = CodeForm::machine;
  int number = 0;           // 90 for sm_90
  std::string suffix = {};  // "a", "f" or empty

  bool operator==(const GpuImage&) const = default;
};

// An object file does not tell the last two from `whole`.
enum class FatbinRole {
  whole,        // the file's code needs no other's
  relocatable,  // it was compiled with -rdc, and is an input of a device link
  linked,       // it is what a device link made of such files
  unused,       // the library's start-up code does not hand it to CUDA
};

struct Fatbin {
  std::vector<GpuImage> images;  // those of a form that this reader does not know are left out
  FatbinRole role = FatbinRole::whole;

  bool operator==(const Fatbin&) const = default;
};
using Fatbins = std::vector<Fatbin>;

// In the order of the file. Empty if it has no GPU code, or no table of sections. Both throw ElfError.
Fatbins parse_fatbins(std::string_view bytes);
Fatbins read_fatbins(const fs::path& file);

// It reads only the table of sections. False if that is damaged.
bool has_gpu_code(std::string_view bytes);

// Empty, too, when the file cannot be read or is damaged.
Fatbins try_read_fatbins(const fs::path& file);

}  // namespace opsbuild
