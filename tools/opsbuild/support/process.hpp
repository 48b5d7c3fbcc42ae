// Runs programs with no shell, under a time limit, each in a process group that is killed when it is over time.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <string>

#include "support/files.hpp"

namespace opsbuild {

struct Command {
  Strings argv;  // argv[0] is a path
  fs::path folder = {};
  std::map<std::string, std::string> environment = {};  // on top of ours
  double timeout_s = probe_timeout_s();                 // 0 for none
};

struct Outcome {
  std::string output;  // stdout and stderr as they interleaved
  int exit_status = 0;
  int signal = 0;
  double timed_out_after_s = 0;
  std::string start_error;

  bool ok() const { return exit_status == 0 && signal == 0 && timed_out_after_s == 0 && start_error.empty(); }
  // Follows a program's name: "crashed with SIGSEGV (Segmentation fault)".
  std::string ending() const;
  // The ending, and the last thing that the program said.
  std::string summary() const;
};

class Process {
 public:
  using LineHandler = std::function<void(const std::string&)>;

  // Starts at once. Its standard input stays open and empty until `wait`, so it can prepare and then block on it.
  explicit Process(const Command& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { stop(); }

  // Lines that go to `on_line` are not kept. The time limit counts from here. Throws Interrupted on Ctrl-C.
  Outcome wait(const LineHandler& on_line = {});

 private:
  bool reap(int& status);
  void stop();

  pid_t pid_ = -1;
  Descriptor input_;
  Descriptor output_;
  double timeout_s_;
  std::string start_error_;
};

// With our own standard streams and process group, as a shell would run it, and with no time limit.
Outcome run_in_foreground(const Command& command);

inline Outcome run(const Command& command) {
  return Process(command).wait();
}

}  // namespace opsbuild
