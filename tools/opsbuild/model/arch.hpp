// GPU architectures: how people spell them, and which code runs on which GPU.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/text.hpp"

namespace opsbuild {

struct Arch {
  int number = 0;      // 90 for 9.0, 120 for 12.0
  std::string suffix;  // "a" runs on that capability only, "f" on its family
  bool ptx = false;    // plain PTX of this capability is built as well

  std::string capability() const;  // "9.0"
  std::string text() const;        // "9.0a+PTX"

  // The machine code runs on a GPU of capability `gpu`, a number like `number`, under a torch for that CUDA version.
  bool cubin_runs_on(int gpu, std::string_view torch_cuda) const;
  bool ptx_runs_on(int gpu) const { return ptx && gpu >= number; }

  bool operator==(const Arch&) const = default;
};

inline constexpr int kFirstGpuWithBf16 = 80;

using Archs = std::vector<Arch>;

// One of 8.0, 80, sm_80, compute_80, 9.0a, 10.0f, with or without +PTX, in any letter case.
std::optional<Arch> parse_arch(std::string_view item);

// Items and torch's names (Ampere) with any separator. Throws a usage error that names `source` and the item.
Archs parse_arch_list(std::string_view list, std::string_view source);

// In rising order, each once.
Archs normalized(Archs archs);

Strings arch_texts(const Archs& archs);

// False for a GPU that torch itself has no code for, such as an old display card, as long as torch has code for
// another.
bool is_usable_gpu(int gpu, const std::vector<int>& all_gpus, const Archs& torch_archs, std::string_view torch_cuda);

// nvcc's -gencode options.
Strings gencode_flags(const Archs& archs);

}  // namespace opsbuild
