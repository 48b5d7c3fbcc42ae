// The GPU code that nvcc's options ask for.
#pragma once

#include "invocation/invocation.hpp"
#include "model/arch.hpp"
#include "support/fatbin.hpp"

namespace opsbuild {

// One piece of GPU code in an object, as `-gencode arch=SOURCE,code=NAME` asks for it.
struct GpuCode {
  std::string source;  // "compute_80"
  std::string name;    // "sm_86", "compute_80" or "lto_80"

  CodeForm form() const;
  // That of `name`. If only `source` has a suffix, nvcc applies it to the code too.
  Arch arch() const;
  std::string flag() const { return "-gencode=arch=" + source + ",code=" + name; }
  bool operator==(const GpuCode&) const = default;
};
using GpuCodes = std::vector<GpuCode>;

GpuCodes codes_in(const Invocation& nvcc);
// "native", "all" or "all-major", if -arch has such a value.
std::string arch_keyword(const Invocation& nvcc);
Archs archs_in(const Invocation& nvcc);

// Each architecture in that form, and its PTX where it asks for that.
GpuCodes codes_of(const Archs& archs, CodeForm form = CodeForm::machine);

}  // namespace opsbuild
