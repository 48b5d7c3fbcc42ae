// Runs the steps of one build in its work folder, and remembers how each ended.
#pragma once

#include "compile/ninja_run.hpp"
#include "compile/standard.hpp"
#include "inputs/observer.hpp"

namespace opsbuild {

// A change in how far a build is.
struct FileCounts {
  int planned = 0;  // negative for files that have failed
  int compiled = 0;
  int cached = 0;
  bool is_last = false;  // this process compiles no more for now
};
using CountHandler = std::function<void(const std::string& owner, const FileCounts&)>;

enum class Headers { lean, full };  // of torch's; see lean/reach.hpp

struct CompileOptions {
  fs::path build_dir;  // keeps objects between builds
  fs::path work;       // new and private; all outputs are left here
  int jobs = 0;        // 0 to follow the cores and the memory
  int job_limit = 0;   // if set, no more than this many where `jobs` is 0
  bool verbose = false;
  Headers headers = Headers::lean;
  Observer::Time start;  // a file that was changed after this may have been read in either state
  CountHandler on_count = [](const std::string&, const FileCounts&) {};
  // Set where a build tool asks for its files one by one. Their compilers take turns through this folder.
  fs::path turns = {};
  fs::path repairs = {};  // for --repair: the folder that holds the private copies of the sources
};

// How an object or a library was made, or why it was not.
struct Made {
  bool ok = false;
  bool was_run = false;  // and not taken from an earlier build
  std::string output = {};
  std::string transcript = {};  // the command and its output
  double seconds = 0;
  int jobs = 1;  // how many steps ran at once
  // These are only for an object.
  StepInputs inputs = {};
  StandardRepairs repairs = {};
  bool is_from_edited_copy = false;
  Strings listing = {};  // see `Compile::keeps_listing`
};

class Workplace {
 public:
  // The work folder must have the `links` and any other file that the commands expect there.
  Workplace(const Machine& machine, CompileOptions options, const PlainPaths& links, FileHashes& hashes)
      : machine(machine),
        options(std::move(options)),
        links(links),
        observer(links, machine, this->options.work, hashes, this->options.start) {}

  // Calls `on_result` with the entry in `made` of each step that ran.
  void run(const std::vector<Step>& steps, int jobs, const std::function<void(const Step&, Made&)>& on_result = {});

  // For an output that `made` lacks, although nothing before it has failed.
  Problem why_unfinished() const;

  const Machine& machine;
  const CompileOptions options;
  const PlainPaths& links;
  Observer observer;
  Progress progress;
  std::set<std::string> notes;       // of changes to the commands that change no code
  std::map<std::string, Made> made;  // by the output's name

 private:
  std::string ninja_ending_;
};

}  // namespace opsbuild
