#include "session/other_compilers.hpp"

#include <fmt/format.h>

#include "invocation/invocation.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

constexpr int kLooksAtANewProcess = 4;

Strings words_of(pid_t process, const char* file) {
  return split(try_read_file(fmt::format("/proc/{}/{}", process, file)).value_or(""), std::string_view("\0", 1));
}

// What is compiled below such a process is no need of the job's, or is told of by other means.
bool answers_for_its_compiles(const Strings& words) {
  const auto builds_a_package = [](const std::string& word) {
    // The last four are the functions by which every installer calls a project's build.
    return fs::path(word).filename() == "setup.py" || has_text(word, "build_wheel") ||
           has_text(word, "build_editable") || has_text(word, "get_requires_for_build") ||
           has_text(word, "prepare_metadata_for_build");
  };
  return !words.empty() && (fs::path(words[0]).filename() == "opsbuild" || !compiler_in(words).empty() ||
                            std::ranges::any_of(words, builds_a_package));
}

}  // namespace

std::string compiler_in(const Strings& words) {
  const std::string name = words.empty() ? "" : fs::path(words[0]).filename().string();
  if (!search(R"(^(.*-)?(gcc|g\+\+|cc|c\+\+|clang|clang\+\+|gfortran|nvcc|nvc\+\+|hipcc|icx|icpx|rustc)(-[0-9.]+)?$)",
              name))
    return "";
  // A source that is piped in has its language named.
  return Invocation::of_command(words).has({Role::input, Role::language}) ? name : "";
}

void CompilerWatch::look(pid_t root) {
  // The file ends with the number of the newest process, so most looks cost one small read.
  const std::string load = try_read_file("/proc/loadavg").value_or("");
  const std::string last_pid = trim(load.substr(load.rfind(' ') + 1));
  if (std::exchange(last_pid_, last_pid) != last_pid || last_pid == "0") {  // a sandbox may always say 0
    std::map<pid_t, int> now;
    for (const pid_t process : all_processes())
      now[process] = looks_left_.contains(process) ? looks_left_[process] : kLooksAtANewProcess;
    looks_left_ = std::move(now);
  }
  for (auto& [process, looks_left] : looks_left_) {
    if (looks_left == 0) continue;
    --looks_left;
    examine(process, root);
  }
}

void CompilerWatch::examine(pid_t process, pid_t root) {
  // A compiler may have taken the place of an older process, and is then found through the programs that it starts.
  for (const pid_t suspect : {process, parent_of(process)}) {
    const std::string name = compiler_in(words_of(suspect, "cmdline"));
    if (name.empty() || has_item(names_, name)) continue;
    const Strings variables = words_of(suspect, "environ");  // empty once it has ended
    if (variables.empty() || has_item(variables, "OPSBUILD_KNOWN_COMPILE=1")) continue;
    pid_t ancestor = parent_of(suspect);
    while (ancestor > 0 && ancestor != root && !answers_for_its_compiles(words_of(ancestor, "cmdline")))
      ancestor = parent_of(ancestor);
    if (ancestor == root) names_.push_back(name);
  }
}

}  // namespace opsbuild
