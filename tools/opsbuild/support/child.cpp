#include "support/child.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "support/process.hpp"
#include "support/signals.hpp"

namespace opsbuild {

void become_program(const std::string& path, Strings words) {
  execvp(path.c_str(), c_array(words).data());
  fmt::print(stderr, "opsbuild: cannot run {}: {}\n", path, std::strerror(errno));
  _exit(127);
}

pid_t start_child(const std::string& path, const Strings& words, int output, int errors) {
  const pid_t child = fork();
  if (child != 0) return child;
  sigset_t only_children;
  sigemptyset(&only_children);
  sigaddset(&only_children, SIGCHLD);
  sigprocmask(SIG_UNBLOCK, &only_children, nullptr);
  dup2(output, STDOUT_FILENO);
  dup2(errors, STDERR_FILENO);
  become_program(path, words);
}

int wait_for_child(pid_t child) {
  int status = W_EXITCODE(127, 0);
  if (child > 0) waitpid(child, &status, 0);
  return status;
}

int pass_on_status(int status) {
  if (WIFSIGNALED(status)) die_of(WTERMSIG(status));
  return WEXITSTATUS(status);
}

}  // namespace opsbuild
