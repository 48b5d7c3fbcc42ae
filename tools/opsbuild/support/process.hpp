// Runs programs with no shell, under a time limit, each in a process group that is killed when it is over time.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <string>

#include "support/files.hpp"

namespace opsbuild {

// Changes to our own variables. One with no value is unset.
using Environment = std::map<std::string, std::optional<std::string>>;

struct Command {
  Strings argv;  // argv[0] is a path
  fs::path folder = {};
  Environment environment = {};
  double timeout_s = probe_timeout_s();  // 0 for none
};

struct Outcome {
  std::string output;  // stdout and stderr as they interleaved
  int exit_status = 0;
  int signal = 0;
  double timed_out_after_s = 0;
  std::string start_error;
  int our_signal = 0;  // from `run_in_foreground`: we were told to stop while it ran, by this signal

  bool ok() const { return exit_status == 0 && signal == 0 && timed_out_after_s == 0 && start_error.empty(); }
  // Follows a program's name: "crashed with SIGSEGV (Segmentation fault)".
  std::string ending() const;
  // The ending, and the last thing that the program said.
  std::string summary() const;
};

class Process {
 public:
  using LineHandler = std::function<void(const std::string&)>;

  // Starts at once. Its standard input stays open until `wait`, so it can prepare and then block on it.
  explicit Process(const Command& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { stop(); }

  // Lines that go to `on_line` are not kept, and a very long one loses its middle. The time limit counts from here.
  // `on_tick` is called many times a second. Throws Interrupted on Ctrl-C.
  Outcome wait(const LineHandler& on_line = {}, const std::function<void()>& on_tick = {});

  // Sends the child a line, and waits until `is_answered`. Returns an outcome only if the child has ended instead.
  std::optional<Outcome> ask(const std::string& line, const std::function<bool()>& is_answered);

 private:
  std::optional<Outcome> follow(const LineHandler& on_line, const std::function<bool()>& is_answered);
  bool reap(int& status);
  void stop();

  pid_t pid_ = -1;
  Descriptor input_;
  Descriptor output_;
  double timeout_s_;
  std::string start_error_;
};

// For those who start a program in another way.
void open_pipe(Descriptor& read_end, Descriptor& write_end);
Strings child_environment(const Environment& changes);
std::vector<char*> c_array(Strings& words);

inline Outcome run(const Command& command) {
  return Process(command).wait();
}

}  // namespace opsbuild
