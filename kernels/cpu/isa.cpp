// Reads the CPU's features and OPSBUILD_CPU_ISA.
#include "kernels/cpu/isa.hpp"

#include <strings.h>

#include <cctype>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "kernels/common/error.hpp"

namespace opsbuild {
namespace {

// This must test every feature that each_isa.hpp compiles for, or a kernel could run an instruction that the CPU lacks.
Isa best_isa() {
#ifdef __x86_64__
  // Clang 14 has no name for F16C in __builtin_cpu_supports.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  if (has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return has_avx512 ? Isa::kAvx512 : Isa::kAvx2;
  }
#endif
  return Isa::kBaseline;
}

Isa highest_allowed() {
  const char* const setting = std::getenv("OPSBUILD_CPU_ISA");
  const char* word = setting == nullptr ? "" : setting;
  while (std::isspace(static_cast<unsigned char>(*word)) != 0) ++word;
  size_t length = std::strlen(word);
  while (length > 0 && std::isspace(static_cast<unsigned char>(word[length - 1])) != 0) --length;
  if (length == 0) return Isa::kAvx512;

  for (const Isa isa : {Isa::kBaseline, Isa::kAvx2, Isa::kAvx512}) {
    if (length == std::strlen(name_of(isa)) && strncasecmp(word, name_of(isa), length) == 0) return isa;
  }
  fail("OPSBUILD_CPU_ISA is '%.100s'; set it to avx512, avx2 or baseline, or unset it", setting);
}

Isa choose_isa() {
  const Isa best = best_isa();
  const Isa cap = highest_allowed();
  return cap < best ? cap : best;
}

}  // namespace

Isa active_isa() {
  static const Isa chosen = choose_isa();
  return chosen;
}

const char* name_of(Isa isa) {
  constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};
  return kNames[static_cast<int>(isa)];
}

}  // namespace opsbuild
