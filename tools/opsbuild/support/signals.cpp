#include "support/signals.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "support/files.hpp"

namespace opsbuild {
namespace {

std::atomic<int> received_signal{0};

std::vector<pid_t> own_children() {
  std::vector<pid_t> children;
  for (const fs::path& process : list_folder("/proc")) {
    const pid_t pid = std::atoi(process.filename().c_str());
    const std::string status = pid > 0 ? try_read_file(process / "stat").value_or("") : "";
    const Strings after_name = split(status.substr(status.rfind(')') + 1), " ");  // state, parent, ...
    if (after_name.size() > 1 && after_name[1] == std::to_string(getpid())) children.push_back(pid);
  }
  return children;
}

}  // namespace

void install_signal_handling() {
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);  // so that a file size limit is an error with a message
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    const auto inherited = std::signal(number, [](int received) { received_signal = received; });
    if (number == SIGHUP && inherited == SIG_IGN) std::signal(number, SIG_IGN);  // nohup
  }
  // ninja gives each compiler a process group of its own. As their reaper we can still find them once it is gone.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void throw_if_interrupted() {
  if (received_signal != 0) throw Interrupted();
}

void exit_interrupted() {
  // Each round orphans the next generation. The bound is for a process stuck in the kernel.
  for (int round = 0; round < 200; ++round) {
    const std::vector<pid_t> children = own_children();
    if (children.empty()) break;
    for (const pid_t child : children) kill(child, SIGKILL);
    usleep(5000);
    for (const pid_t child : children) waitpid(child, nullptr, WNOHANG);
  }
  std::signal(received_signal, SIG_DFL);
  raise(received_signal);
  _exit(128 + received_signal);  // PID 1 of a container survives its own signal
}

}  // namespace opsbuild
