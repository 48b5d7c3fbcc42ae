// Preloaded into the command. FAULT_KILL_AT_RENAME=N kills it just before its Nth rename, and FAULT_NO_LOCKS makes
// every lock succeed, as on a network file system that does not share them.
#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>

extern "C" int rename(const char* from, const char* to) noexcept {
  static int count = 0;
  const char* fatal = std::getenv("FAULT_KILL_AT_RENAME");
  const bool is_command = std::string_view(program_invocation_short_name) == "opsbuild";
  if (fatal != nullptr && is_command && ++count == std::atoi(fatal)) kill(getpid(), SIGKILL);
  return reinterpret_cast<decltype(&rename)>(dlsym(RTLD_NEXT, "rename"))(from, to);
}

extern "C" int flock(int fd, int operation) noexcept {
  if (std::getenv("FAULT_NO_LOCKS") != nullptr) return 0;
  return reinterpret_cast<decltype(&flock)>(dlsym(RTLD_NEXT, "flock"))(fd, operation);
}
