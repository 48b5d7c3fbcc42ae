// `opsbuild run` has every process of its command load this library, through LD_PRELOAD. In a compiler it hands the
// command line to opsbuild before the compiler has begun; session/front.hpp says what happens then. In any other
// program it does nothing, and it replaces no function of the C library's.
//
// It must load into anything, so it uses neither libstdc++ nor the heap.
#include <alloca.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

extern "C" __attribute__((weak)) const char* gnu_get_libc_version();

// A program with AddressSanitizer would refuse to start, because its runtime is no longer the first library.
extern "C" const char* __asan_default_options() {  // NOLINT(bugprone-reserved-identifier)
  return "verify_asan_link_order=0";
}

namespace {

std::string_view file_name(const char* path) {
  const char* slash = std::strrchr(path, '/');
  return slash == nullptr ? path : slash + 1;
}

// Launchers count too, or ccache would keep a repaired object under the key of the command as it was.
bool may_be_a_compiler(std::string_view name) {
  name.remove_suffix(name.size() - (name.find_last_not_of("-.0123456789") + 1));
  name.remove_prefix(name.rfind('-') + 1);  // as in x86_64-linux-gnu-gcc
  constexpr std::array kNames = {"cc",    "c++",   "gcc",    "g++",     "clang",  "clang++", "nvcc",
                                 "nvc++", "hipcc", "ccache", "sccache", "distcc", "icecc"};
  return std::find(kNames.begin(), kNames.end(), name) != kNames.end();
}

// Only glibc gives a constructor these arguments.
__attribute__((constructor)) void hand_over(int count, char** words, char** variables) {
  if (gnu_get_libc_version == nullptr || count < 2 || !may_be_a_compiler(file_name(words[0]))) return;
  const auto* path = reinterpret_cast<const char*>(getauxval(AT_EXECFN));  // NOLINT(performance-no-int-to-ptr)
  if (path == nullptr || file_name(path) != file_name(words[0])) return;
  constexpr std::string_view kSetting = "OPSBUILD_FRONT=";
  for (char** variable = variables; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with(kSetting)) continue;
    auto** handed = static_cast<const char**>(alloca((count + 4) * sizeof(char*)));
    handed[0] = *variable + kSetting.size();
    handed[1] = "__front";
    handed[2] = path;
    std::memcpy(handed + 3, words, (count + 1) * sizeof(char*));
    execve(handed[0], const_cast<char**>(handed), variables);
    return;  // opsbuild is out of reach, so the compiler goes on by itself
  }
}

}  // namespace
