#include "support/signals.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "support/files.hpp"

namespace opsbuild {
namespace {

std::atomic<int> received_signal{0};
std::atomic<uint64_t> signals_to_relay{0};  // one bit for each
std::atomic<int> relayed_stop_signal{0};

}  // namespace

std::vector<pid_t> all_processes() {
  std::vector<pid_t> processes;
  for (const fs::path& folder : list_folder("/proc")) {
    if (const pid_t pid = std::atoi(folder.filename().c_str()); pid > 0) processes.push_back(pid);
  }
  return processes;
}

Strings process_words(pid_t process, const char* file) {
  return split(try_read_file("/proc/" + std::to_string(process) + "/" + file).value_or(""), std::string_view("\0", 1));
}

pid_t parent_of(pid_t process) {
  const std::string status = try_read_file("/proc/" + std::to_string(process) + "/stat").value_or("");
  const Strings after_name = split(status.substr(status.rfind(')') + 1), " ");  // state, parent, ...
  return after_name.size() > 1 ? std::atoi(after_name[1].c_str()) : 0;
}

std::vector<pid_t> own_children() {
  if (siginfo_t any; waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0 && errno == ECHILD) return {};
  std::vector<pid_t> children = all_processes();
  std::erase_if(children, [](pid_t process) { return parent_of(process) != getpid(); });
  return children;
}

void install_signal_handling() {
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);  // so that a file size limit is an error with a message
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    const auto inherited = std::signal(number, [](int received) { received_signal = received; });
    if (number == SIGHUP && inherited == SIG_IGN) std::signal(number, SIG_IGN);  // as under nohup
  }
  // ninja gives each compiler a process group of its own. As their reaper we can still find them once it is gone.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void throw_if_interrupted() {
  if (received_signal != 0) throw Interrupted();
}

void kill_descendants() {
  // Killing our children makes their children ours, so this repeats. It is bounded in case one is stuck in the kernel.
  for (int round = 0; round < 200; ++round) {
    const std::vector<pid_t> children = own_children();
    if (children.empty()) break;
    for (const pid_t child : children) kill(child, SIGKILL);
    usleep(5000);
    for (const pid_t child : children) waitpid(child, nullptr, WNOHANG);
  }
}

void exit_interrupted() {
  kill_descendants();
  die_of(received_signal);
}

void die_of(int signal) {
  std::signal(signal, SIG_DFL);
  raise(signal);
  _exit(128 + signal);  // PID 1 of a container survives its own signal
}

SignalRelay::SignalRelay() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    earlier_handlers_[number] = std::signal(number, [](int received) {
      signals_to_relay |= uint64_t{1} << received;
      if (received == SIGINT || received == SIGTERM || received == SIGHUP) relayed_stop_signal = received;
    });
    if (earlier_handlers_[number] == SIG_IGN) std::signal(number, SIG_IGN);
  }
  replace_witness();
}

SignalRelay::~SignalRelay() {
  dismiss_witness();
  for (const auto& [number, handler] : earlier_handlers_) std::signal(number, handler);
}

void SignalRelay::dismiss_witness() {
  if (witness_ <= 0 || waitpid(witness_, nullptr, WNOHANG) != 0) return;
  kill(witness_, SIGKILL);
  waitpid(witness_, nullptr, 0);
}

void SignalRelay::replace_witness() {
  witness_ = fork();
  if (witness_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  // It reads a pipe that it holds open itself, and so waits for ever. Being a shell, it is spared by `pkill opsbuild`.
  int ends[2];
  if (pipe(ends) == 0 && dup2(ends[0], STDIN_FILENO) >= 0) execl("/bin/sh", "sh", "-c", "read line", nullptr);
  _exit(0);
}

void SignalRelay::pass_on(pid_t child) {
  if (signals_to_relay == 0) return;
  usleep(100'000);  // a scheduler signals the processes of a job one by one
  const uint64_t signals = signals_to_relay.exchange(0);
  int status = 0;
  const bool witness_died = witness_ > 0 && waitpid(witness_, &status, WNOHANG) == witness_;
  if (witness_died) replace_witness();
  const bool went_to_group = witness_died && WIFSIGNALED(status) && (signals >> WTERMSIG(status) & 1) != 0;
  if (went_to_group && getpgid(child) == getpgrp()) return;  // `timeout`, for one, leaves the group
  has_passed_on_a_stop_ |= !went_to_group && (signals >> relayed_stop_signal & 1) != 0;
  for (const auto& [number, handler] : earlier_handlers_) {
    if ((signals >> number & 1) != 0) kill(child, number);
  }
}

int SignalRelay::stop_signal() const {
  return relayed_stop_signal;
}

}  // namespace opsbuild
