// `opsbuild run` has every process of its command load this library, through LD_PRELOAD, and so has each compile with
// lean headers. In a compiler it hands the command line to opsbuild before the compiler has begun; session/front.hpp
// and compile/lean_step.hpp say what happens then. In any other program it does nothing, and it replaces no function of
// the C library's.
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

// A library needs this to be loaded through LD_AUDIT.
extern "C" unsigned int la_version(unsigned int version) {
  return version;
}

namespace {

std::string_view file_name(const char* path) {
  const char* slash = std::strrchr(path, '/');
  return slash == nullptr ? path : slash + 1;
}

std::string_view tool_name(const char* path) {
  std::string_view name = file_name(path);
  name.remove_suffix(name.size() - (name.find_last_not_of("-.0123456789") + 1));
  name.remove_prefix(name.rfind('-') + 1);  // as in x86_64-linux-gnu-gcc
  return name;
}

bool is_a_host_compiler(std::string_view tool) {
  constexpr std::array kNames = {"cc", "c++", "gcc", "g++", "clang", "clang++"};
  return std::find(kNames.begin(), kNames.end(), tool) != kNames.end();
}

// Launchers count too, or ccache would keep a repaired object under the key of the command as it was.
bool may_be_a_compiler(std::string_view tool) {
  constexpr std::array kNames = {"nvcc", "nvc++", "hipcc", "ccache", "sccache", "distcc", "icecc"};
  return is_a_host_compiler(tool) || std::find(kNames.begin(), kNames.end(), tool) != kNames.end();
}

// A launcher may have been started through a link that has the compiler's name.
bool runs_a_host_compiler() {
  std::array<char, 4096> path{};
  return readlink("/proc/self/exe", path.data(), path.size() - 1) > 0 && is_a_host_compiler(tool_name(path.data()));
}

const char* value_of(std::string_view setting, char** variables) {
  for (; *variables != nullptr; ++variables) {
    if (std::string_view(*variables).starts_with(setting)) return *variables + setting.size();
  }
  return nullptr;
}

// Only glibc gives a constructor these arguments.
__attribute__((constructor)) void hand_over(int count, char** words, char** variables) {
  if (gnu_get_libc_version == nullptr || count < 2) return;
  const bool is_cudafe = file_name(words[0]) == "cudafe++";  // the part of nvcc that writes the host's code
  if (!is_cudafe && !may_be_a_compiler(tool_name(words[0]))) return;
  const auto* path = reinterpret_cast<const char*>(getauxval(AT_EXECFN));  // NOLINT(performance-no-int-to-ptr)
  if (path == nullptr || file_name(path) != file_name(words[0])) return;
  const char* lean = value_of("OPSBUILD_LEAN=", variables);
  const char* opsbuild = lean != nullptr ? lean : value_of("OPSBUILD_FRONT=", variables);
  if (opsbuild == nullptr || (lean != nullptr ? !is_cudafe && !runs_a_host_compiler() : is_cudafe)) return;
  auto** handed = static_cast<const char**>(alloca((count + 4) * sizeof(char*)));
  handed[0] = opsbuild;
  handed[1] = lean != nullptr ? "__lean" : "__front";
  handed[2] = path;
  std::memcpy(handed + 3, words, (count + 1) * sizeof(char*));
  execve(opsbuild, const_cast<char**>(handed), variables);  // if it is out of reach, the compiler goes on by itself
}

}  // namespace
