#include "support/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>

#include "support/signals.hpp"

namespace opsbuild {
namespace {

constexpr size_t kOutputLimitBytes = 16 << 20;
constexpr size_t kLineEndBytes = 64 << 10;  // what is kept of each end of a very long line

// A socket, because writing to one whose reader has died can be done with no SIGPIPE.
void open_input(Descriptor& read_end, Descriptor& write_end) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  read_end.reset(ends[0]);
  write_end.reset(ends[1]);
}

std::string signal_name(int number) {
  static const std::map<int, std::string> kNames = {{SIGSEGV, "SIGSEGV"}, {SIGBUS, "SIGBUS"},   {SIGILL, "SIGILL"},
                                                    {SIGABRT, "SIGABRT"}, {SIGKILL, "SIGKILL"}, {SIGFPE, "SIGFPE"}};
  return kNames.contains(number) ? kNames.at(number) : fmt::format("signal {}", number);
}

}  // namespace

std::string Outcome::ending() const {
  if (!start_error.empty()) return "could not be started: " + start_error;
  if (timed_out_after_s > 0) return fmt::format("did not finish within {:g} s", timed_out_after_s);
  if (signal != 0) return fmt::format("crashed with {} ({})", signal_name(signal), strsignal(signal));
  return fmt::format("exited with status {}", exit_status);
}

std::string Outcome::summary() const {
  const std::string said = last_line(output).substr(0, 400);
  return said.empty() ? ending() : ending() + ": " + said;
}

void open_pipe(Descriptor& read_end, Descriptor& write_end) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  read_end.reset(ends[0]);
  write_end.reset(ends[1]);
}

Strings child_environment(const Environment& changes) {
  Strings entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!changes.contains(std::string(*entry, std::strcspn(*entry, "=")))) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : changes) {
    if (value) entries.push_back(fmt::format("{}={}", name, *value));
  }
  return entries;
}

std::vector<char*> c_array(Strings& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

Process::Process(const Command& command) : timeout_s_(command.timeout_s) {
  throw_if_interrupted();
  Strings arguments = command.argv;
  Environment environment = command.environment;
  // With AddressSanitizer preloaded, every compiler and Python would end with a report of its leaks.
  if (has_text(environment["LD_PRELOAD"].value_or(variable("LD_PRELOAD")), "asan"))
    environment["ASAN_OPTIONS"] = variable("ASAN_OPTIONS") + ":detect_leaks=0";
  if (!command.environment.contains("LD_PRELOAD")) environment.erase("LD_PRELOAD");
  Strings entries = child_environment(environment);
  const std::vector<char*> argv = c_array(arguments);
  const std::vector<char*> envp = c_array(entries);
  Descriptor child_input, child_output, failure, child_failure;
  open_input(child_input, input_);
  open_pipe(output_, child_output);
  open_pipe(failure, child_failure);

  pid_ = fork();
  if (pid_ == 0) {  // other threads may hold locks: only system calls from here to exec
    setpgid(0, 0);
    for (const int number : {SIGINT, SIGTERM, SIGXFSZ}) std::signal(number, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    const rlimit no_core{0, 0};  // a crash under test would otherwise dump gigabytes
    setrlimit(RLIMIT_CORE, &no_core);
    dup2(child_input.get(), STDIN_FILENO);
    dup2(child_output.get(), STDOUT_FILENO);
    dup2(child_output.get(), STDERR_FILENO);
    if (command.folder.empty() || chdir(command.folder.c_str()) == 0) execve(argv[0], argv.data(), envp.data());
    const int error = errno;
    _exit(write(child_failure.get(), &error, sizeof error) < 0 ? 126 : 127);
  }
  int error = errno;
  child_failure.reset();
  if (pid_ < 0 || read(failure.get(), &error, sizeof error) == sizeof error) start_error_ = std::strerror(error);
}

bool Process::reap(int& status) {
  if (pid_ > 0 && waitpid(pid_, &status, WNOHANG) != 0) pid_ = -1;
  return pid_ <= 0;
}

void Process::stop() {
  const pid_t group = pid_;
  if (group <= 0) return;
  for (const int number : {SIGTERM, SIGKILL}) {  // SIGTERM lets ninja stop its compilers
    kill(-group, number);
    int status = 0;
    for (int waited_ms = 0; waited_ms < 2000 && !reap(status); waited_ms += 2) usleep(2000);
  }
  pid_ = -1;
}

Outcome Process::wait(const LineHandler& on_line, const std::function<void()>& on_tick) {
  input_.reset();
  const auto never_answered = [&] {
    if (on_tick) on_tick();
    return false;
  };
  return follow(on_line, never_answered).value();
}

std::optional<Outcome> Process::ask(const std::string& line, const std::function<bool()>& is_answered) {
  send(input_.get(), (line + "\n").data(), line.size() + 1, MSG_NOSIGNAL);
  return follow({}, is_answered);
}

std::optional<Outcome> Process::follow(const LineHandler& on_line, const std::function<bool()>& is_answered) {
  Outcome outcome;
  outcome.start_error = start_error_;
  const auto start = std::chrono::steady_clock::now();
  const auto read_some = [&](int timeout_ms) {
    pollfd readable{output_.get(), POLLIN, 0};
    if (poll(&readable, 1, output_.get() < 0 ? std::min(timeout_ms, 1) : timeout_ms) <= 0) return false;
    std::array<char, 1 << 16> buffer;
    const ssize_t count = read(output_.get(), buffer.data(), buffer.size());
    if (count <= 0) output_.reset();
    if (count <= 0 || outcome.output.size() > kOutputLimitBytes) return false;
    outcome.output.append(buffer.data(), count);
    size_t handled = 0;
    for (size_t end = 0; on_line && (end = outcome.output.find('\n', handled)) != std::string::npos;) {
      on_line(outcome.output.substr(handled, end - handled));
      handled = end + 1;
    }
    outcome.output.erase(0, handled);
    if (on_line && outcome.output.size() > 2 * kLineEndBytes) {
      outcome.output.erase(kLineEndBytes, outcome.output.size() - 2 * kLineEndBytes);
    }
    return true;
  };

  // The end is the child's exit, not the pipe's: a compiler cache may leave a server that holds the pipe open.
  int status = 0;
  while (!reap(status)) {
    throw_if_interrupted();
    if (is_answered()) return std::nullopt;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (timeout_s_ > 0 && elapsed.count() > timeout_s_) {
      outcome.timed_out_after_s = timeout_s_;
      stop();
    }
    read_some(20);
  }
  while (read_some(0)) continue;
  throw_if_interrupted();
  if (WIFSIGNALED(status)) outcome.signal = WTERMSIG(status);
  if (WIFEXITED(status)) outcome.exit_status = WEXITSTATUS(status);
  return outcome;
}

}  // namespace opsbuild
