// Preloaded into the command.
//   FAULT_KILL_AT_RENAME=N  kills it just before its Nth rename.
//   FAULT_KILL_AT_CHANGE=N  kills it just before its Nth change to any file, counted from when it locks a prefix to
//                           publish or prune, or site-packages for a repair.
//   FAULT_NO_LOCKS          makes every lock succeed, as on a network file system that does not share them.
//   FAULT_ON_NFS            makes every file system say that it is NFS.
#include <dlfcn.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string>

namespace {

bool has_locked = false;

void count(const char* variable, int& so_far) {
  const char* fatal = std::getenv(variable);
  const bool is_command = std::string(program_invocation_short_name) == "opsbuild";
  if (fatal != nullptr && is_command && ++so_far == std::atoi(fatal)) kill(getpid(), SIGKILL);
}

template <typename... Arguments>
int call_real(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

int changes = 0;

template <typename... Arguments>
int change(const char* name, Arguments... arguments) {
  if (has_locked) count("FAULT_KILL_AT_CHANGE", changes);
  return call_real(name, arguments...);
}

}  // namespace

extern "C" {

int statfs(const char* file, struct statfs* buf) noexcept {
  const int result = call_real("statfs", file, buf);
  if (std::getenv("FAULT_ON_NFS") != nullptr) buf->f_type = NFS_SUPER_MAGIC;
  return result;
}

int rename(const char* from, const char* to) noexcept {
  static int renames = 0;
  count("FAULT_KILL_AT_RENAME", renames);
  return change("rename", from, to);
}

int remove(const char* path) noexcept {
  return change("remove", path);
}

int unlinkat(int folder, const char* path, int flags) noexcept {
  return change("unlinkat", folder, path, flags);
}

int mkdir(const char* path, unsigned mode) noexcept {
  return change("mkdir", path, mode);
}

int link(const char* from, const char* to) noexcept {
  return change("link", from, to);
}

int symlink(const char* target, const char* path) noexcept {
  return change("symlink", target, path);
}

int utimensat(int folder, const char* path, const void* times, int flags) noexcept {
  return change("utimensat", folder, path, times, flags);
}

int fsync(int fd) {
  return change("fsync", fd);
}

int flock(int fd, int operation) noexcept {
  std::string path(4096, '\0');
  if (readlink(("/proc/self/fd/" + std::to_string(fd)).c_str(), path.data(), path.size()) > 0) {
    has_locked |= path.find("/.publish.lock") != std::string::npos ||
                  path.find(std::string("-packages\0", 10)) != std::string::npos;
  }
  return std::getenv("FAULT_NO_LOCKS") != nullptr ? 0 : call_real("flock", fd, operation);
}
}
