// Tells the person who waits how far each build is. It prints from `run` itself, since pip hides what a build prints.
#pragma once

#include <set>

#include "session/events.hpp"

namespace opsbuild {

// Decides what to say, and when. Pure: the time and the processes' states are given to it.
class ProgressLines {
 public:
  // A build that gets on has a line that often. Any build has one at least each minute.
  explicit ProgressLines(double interval_s) : interval_s_(interval_s) {}

  void take(const protocol::Event& event);
  Strings due(double now_s, const std::function<bool(int process)>& is_running);

 private:
  struct Build {
    double start_s = 0;
    FileCounts files = {};
    int failed = 0;
    bool is_investigating = false;
    double first_file_s = 0;  // when its first compile began
    std::set<int> scripts = {};
    std::set<int> compilers = {};
    double last_line_s = 0;
    int last_done = -1;  // negative before its first line
  };

  static std::string line_about(const std::string& name, const Build& build, double now_s);

  double interval_s_;
  std::map<std::string, Build> builds_;
};

class ProgressWatch {
 public:
  // `folder` is the session's.
  explicit ProgressWatch(const fs::path& folder);

  // Call often.
  void look();

 private:
  void read_new_events();

  fs::path events_;
  ProgressLines lines_;
  std::set<fs::path> read_;
  fs::file_time_type listed_;
  double next_look_s_ = 0;
};

}  // namespace opsbuild
