#include "machine/cpu.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <array>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace opsbuild {
namespace {

struct Feature {
  const char* macro;
  const char* name;
  int level;  // the first x86-64-vN that has it; 0 for none
};

// Left out: system instructions, which no compiler emits unasked and which kernels and hypervisors hide.
constexpr Feature kFeatures[] = {{"SSE3", "pni", 2},
                                 {"SSSE3", "ssse3", 2},
                                 {"SSE4_1", "sse4_1", 2},
                                 {"SSE4_2", "sse4_2", 2},
                                 {"POPCNT", "popcnt", 2},
                                 {"AVX", "avx", 3},
                                 {"AVX2", "avx2", 3},
                                 {"BMI", "bmi1", 3},
                                 {"BMI2", "bmi2", 3},
                                 {"F16C", "f16c", 3},
                                 {"FMA", "fma", 3},
                                 {"LZCNT", "abm", 3},
                                 {"MOVBE", "movbe", 3},
                                 {"AVX512F", "avx512f", 4},
                                 {"AVX512BW", "avx512bw", 4},
                                 {"AVX512CD", "avx512cd", 4},
                                 {"AVX512DQ", "avx512dq", 4},
                                 {"AVX512VL", "avx512vl", 4},
                                 {"ADX", "adx", 0},
                                 {"AES", "aes", 0},
                                 {"AMX_BF16", "amx_bf16", 0},
                                 {"AMX_INT8", "amx_int8", 0},
                                 {"AMX_TILE", "amx_tile", 0},
                                 {"AVX512BF16", "avx512_bf16", 0},
                                 {"AVX512BITALG", "avx512_bitalg", 0},
                                 {"AVX512FP16", "avx512_fp16", 0},
                                 {"AVX512IFMA", "avx512ifma", 0},
                                 {"AVX512VBMI", "avx512vbmi", 0},
                                 {"AVX512VBMI2", "avx512_vbmi2", 0},
                                 {"AVX512VNNI", "avx512_vnni", 0},
                                 {"AVX512VPOPCNTDQ", "avx512_vpopcntdq", 0},
                                 {"AVXVNNI", "avx_vnni", 0},
                                 {"FMA4", "fma4", 0},
                                 {"GFNI", "gfni", 0},
                                 {"PCLMUL", "pclmulqdq", 0},
                                 {"SHA", "sha_ni", 0},
                                 {"SSE4A", "sse4a", 0},
                                 {"VAES", "vaes", 0},
                                 {"VPCLMULQDQ", "vpclmulqdq", 0},
                                 {"XOP", "xop", 0},
                                 {"ARM_FEATURE_ATOMICS", "atomics", 0},
                                 {"ARM_FEATURE_BF16", "bf16", 0},
                                 {"ARM_FEATURE_DOTPROD", "asimddp", 0},
                                 {"ARM_FEATURE_FP16_VECTOR_ARITHMETIC", "asimdhp", 0},
                                 {"ARM_FEATURE_MATMUL_INT8", "i8mm", 0},
                                 {"ARM_FEATURE_SVE", "sve", 0},
                                 {"ARM_FEATURE_SVE2", "sve2", 0}};

// Under an emulator /proc/cpuinfo describes the host, so CPUID has the last word on the families that matter.
void drop_features_that_cpuid_denies([[maybe_unused]] Strings& features) {
#if defined(__x86_64__)
  unsigned unused = 0, basic = 0, extended = 0;
  __get_cpuid(1, &unused, &unused, &basic, &unused);
  __get_cpuid_count(7, 0, &unused, &extended, &unused, &unused);
  const std::pair<const char*, unsigned> bits[] = {{"ssse3", basic & bit_SSSE3}, {"sse4", basic & bit_SSE4_2},
                                                   {"avx", basic & bit_AVX},     {"fma", basic & bit_FMA},
                                                   {"f16c", basic & bit_F16C},   {"avx2", extended & bit_AVX2},
                                                   {"bmi", extended & bit_BMI2}, {"avx512", extended & bit_AVX512F}};
  for (const auto& bit : bits) {
    std::erase_if(features, [&](const std::string& name) { return bit.second == 0 && name.starts_with(bit.first); });
  }
#endif
}

}  // namespace

Cpu probe_cpu() {
  Cpu cpu;
  utsname system{};
  uname(&system);
  cpu.family = system.machine;
  const std::string info = try_read_file("/proc/cpuinfo").value_or("");
  cpu.model = search("^model name[ \t]*: (.*)", info).value_or(Strings(2))[1];
  cpu.features = split(search("^(flags|Features)[ \t]*: (.*)", info).value_or(Strings(3))[2], " ");
  drop_features_that_cpuid_denies(cpu.features);
  if (cpu.family != "x86_64") return cpu;
  cpu.level = 4;
  for (const Feature& feature : kFeatures) {
    if (feature.level > 0 && !has_item(cpu.features, feature.name)) cpu.level = std::min(cpu.level, feature.level - 1);
  }
  return cpu;
}

Strings features_in_macros(std::string_view macros) {
  Strings features;
  for (const Feature& feature : kFeatures) {
    const std::string_view ending = std::string_view(feature.macro).starts_with("ARM_") ? " " : "__ ";
    if (has_text(macros, fmt::format("#define __{}{}", feature.macro, ending))) features.emplace_back(feature.name);
  }
  std::sort(features.begin(), features.end());
  return features;
}

}  // namespace opsbuild
