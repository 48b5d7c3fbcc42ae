// The kinds of problem that docs/troubleshooting.md explains. A kind's name is its heading there: the enumerator, with
// `-` for `_`. Names are printed with errors and appear in JSON and in prefixes, so they never change.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#define OPSBUILD_PROBLEM_KINDS(X) \
  X(ninja_missing)                \
  X(ninja_broken)                 \
  X(path_quoting)                 \
  X(cxx_missing)                  \
  X(cxx_incomplete)               \
  X(cxx_too_old)                  \
  X(cxx_std_pinned)               \
  X(dev_package_missing)          \
  X(cuda_missing)                 \
  X(cuda_major_mismatch)          \
  X(cuda_headers_missing)         \
  X(cuda_layout)                  \
  X(cuda_mixed_parts)             \
  X(nvcc_host_too_new)            \
  X(nvcc_header_clash)            \
  X(arch_spelling)                \
  X(arch_not_in_nvcc)             \
  X(arch_below_op)                \
  X(arch_not_built)               \
  X(driver_too_old)               \
  X(ptx_too_new)                  \
  X(driver_unusable)              \
  X(torch_changed)                \
  X(foreign_library)              \
  X(cxx11_abi)                    \
  X(abi_not_stable)               \
  X(torch_cpu_only)               \
  X(python_mismatch)              \
  X(underlinked)                  \
  X(runtime_lib_missing)          \
  X(libstdcxx_old)                \
  X(symbol_version)               \
  X(executable_stack)             \
  X(changes_process)              \
  X(glibc_old)                    \
  X(double_registration)          \
  X(stale_code)                   \
  X(truncated_library)            \
  X(cache_unwritable)             \
  X(noexec_mount)                 \
  X(out_of_memory)                \
  X(disk_full)                    \
  X(cpu_native)                   \
  X(cpu_family)                   \
  X(bad_setting)                  \
  X(removed_api)                  \
  X(too_large)                    \
  X(sanitizer)

namespace opsbuild {

// `other` is for a problem that its own message explains in full, such as a typing error in a manifest.
enum class Kind : uint8_t {
  other,
#define OPSBUILD_ENUMERATOR(name) name,
  OPSBUILD_PROBLEM_KINDS(OPSBUILD_ENUMERATOR)
#undef OPSBUILD_ENUMERATOR
};

// Empty for `other`.
std::string kind_name(Kind kind);

// `other` for a name that this release does not know.
Kind kind_named(std::string_view name);

// The path of this installation's copy.
std::string troubleshooting_page();

// The line that follows a problem's hint. `kind` is not `other`.
std::string kind_reference(Kind kind);

}  // namespace opsbuild
