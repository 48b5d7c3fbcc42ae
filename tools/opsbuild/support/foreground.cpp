#include "support/foreground.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <set>

#include "support/signals.hpp"

namespace opsbuild {
namespace {

// The keeper sends two: when the command has started or could not, and when it has ended.
struct KeepersWord {
  pid_t command = -1;
  int start_error = 0;
  int status = 0;
};

[[noreturn]] void become_command(const Command& command, Stdout output, const sigset_t& mask, int failure) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGXFSZ, SIG_DFL);
  if (output == Stdout::to_stderr) dup2(STDERR_FILENO, STDOUT_FILENO);
  const fs::path program = find_program(command.argv[0]);
  Strings arguments = command.argv;
  Strings entries = child_environment(command.environment);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  execvpe(program.c_str(), c_array(arguments).data(), c_array(entries).data());
  const int error = errno;
  _exit(write(failure, &error, sizeof error) < 0 ? 126 : 127);
}

[[noreturn]] void keep(const Command& command, const Foreground& how, pid_t parent, int to_parent) {
  sigset_t all;
  sigset_t mask;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &mask);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, SIGCHLD);
  Descriptor failure, child_failure;
  open_pipe(failure, child_failure);
  KeepersWord word{.command = fork()};
  if (word.command == 0) become_command(command, how.output, mask, child_failure.get());
  if (word.command < 0) word.start_error = errno;
  child_failure.reset();
  const bool has_started = read(failure.get(), &word.start_error, sizeof word.start_error) <= 0 && word.command > 0;
  bool is_heard = write(to_parent, &word, sizeof word) > 0;
  while (has_started && is_heard && getppid() == parent) {
    const pid_t ended = waitpid(-1, &word.status, WNOHANG);
    if (ended == 0) sigwaitinfo(&all, nullptr);
    if (ended == word.command && (is_heard = write(to_parent, &word, sizeof word) > 0)) _exit(0);
  }
  kill_descendants();
  std::error_code left_for_the_next_run;
  if (has_started && !how.litter.empty()) fs::remove_all(how.litter, left_for_the_next_run);
  _exit(0);
}

// A shell that dies of a signal leaves its job running. That becomes our child, and gets the signal in its turn. It is
// killed only after a while, since it may be saving its work.
void stop_what_is_left(int signal, pid_t witness) {
  std::set<pid_t> told;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  for (bool is_any_left = true; is_any_left;) {
    if (std::chrono::steady_clock::now() > deadline) return kill_descendants();
    is_any_left = false;
    for (const pid_t child : own_children()) {
      if (child == witness) continue;
      if (told.insert(child).second) kill(child, signal);
      waitpid(child, nullptr, WNOHANG);
      is_any_left = true;
    }
    if (is_any_left) usleep(20'000);
  }
}

}  // namespace

Outcome run_in_foreground(const Command& command, const Foreground& how) {
  SignalRelay relay;
  Descriptor from_keeper, to_us;
  open_pipe(from_keeper, to_us);
  const pid_t us = getpid();
  const pid_t keeper = fork();
  if (keeper == 0) keep(command, how, us, to_us.get());
  KeepersWord word{.start_error = errno};
  to_us.reset();
  const auto listen = [&] { return read(from_keeper.get(), &word, sizeof word) == sizeof word; };

  Outcome outcome;
  if (!listen() || word.start_error != 0) outcome.start_error = std::strerror(word.start_error);
  while (keeper > 0 && waitpid(keeper, nullptr, WNOHANG) == 0) {
    if (outcome.start_error.empty()) relay.pass_on(word.command);
    how.wait_a_moment(keeper);
  }
  if (!outcome.start_error.empty()) return outcome;
  const bool has_ended = listen();
  if (!has_ended) kill_descendants();  // somebody has killed the keeper
  outcome.signal = !has_ended ? SIGKILL : WIFSIGNALED(word.status) ? WTERMSIG(word.status) : 0;
  outcome.exit_status = has_ended && WIFEXITED(word.status) ? WEXITSTATUS(word.status) : 0;
  outcome.our_signal = relay.stop_signal();
  if (relay.has_passed_on_a_stop()) stop_what_is_left(outcome.our_signal, relay.witness());
  return outcome;
}

}  // namespace opsbuild
