// Ctrl-C, SIGTERM and SIGHUP become an exception, so that destructors clean up and no child outlives us.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

namespace opsbuild {

// Not a std::exception: nothing that turns a failed probe into a line of the report may catch it.
struct Interrupted {};

// Call first in main. It also undoes an inherited "ignore SIGCHLD", under which no exit status can be read.
void install_signal_handling();

void throw_if_interrupted();

std::vector<pid_t> all_processes();
// 0 for one that has ended.
pid_t parent_of(pid_t process);
std::vector<pid_t> own_children();
// `file` is "cmdline" or "environ". Empty once the process has ended.
std::vector<std::string> process_words(pid_t process, const char* file);
// For a process that adopts its orphans, as one with our signal handling does.
void kill_descendants();

// Does that, and then dies of the signal that interrupted it.
[[noreturn]] void exit_interrupted();

[[noreturn]] void die_of(int signal);

// While one exists, signals do not interrupt us, and are passed on to a child in our process group.
//
// Ctrl-C, `timeout` and schedulers signal the whole group, so the child has that signal already, and a second one would
// break into its handler. No signal says to whom else it went. So an idle shell stands in the group as a witness, and a
// signal is passed on only if the witness has survived it.
class SignalRelay {
 public:
  SignalRelay();
  SignalRelay(const SignalRelay&) = delete;
  SignalRelay& operator=(const SignalRelay&) = delete;
  ~SignalRelay();

  // Call often.
  void pass_on(pid_t child);
  // The last SIGINT, SIGTERM or SIGHUP that we received; 0 if there was none.
  int stop_signal() const;
  // Whether only we had received it, and not the whole group.
  bool has_passed_on_a_stop() const { return has_passed_on_a_stop_; }
  pid_t witness() const { return witness_; }

 private:
  void replace_witness();
  void dismiss_witness();

  pid_t witness_ = -1;
  bool has_passed_on_a_stop_ = false;
  std::map<int, void (*)(int)> earlier_handlers_;
};

}  // namespace opsbuild
