#include "session/other_compilers.hpp"

#include "invocation/invocation.hpp"
#include "support/clock.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

constexpr int kLooksAtANewProcess = 4;

// What is compiled below such a process is no need of the job's, or is told of by other means.
bool answers_for_its_compiles(const Strings& words) {
  return !words.empty() && (fs::path(words[0]).filename() == "opsbuild" || !compiler_in(words).empty());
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
  if (real_clock().now_s() < next_look_s_) return;
  next_look_s_ = real_clock().now_s() + 0.02;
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
    const std::string name = compiler_in(process_words(suspect, "cmdline"));
    if (name.empty() || has_item(names_, name)) continue;
    const Strings variables = process_words(suspect, "environ");  // empty once it has ended
    const auto is_set = [&](const char* start) {
      return std::ranges::any_of(variables, [&](const std::string& setting) { return setting.starts_with(start); });
    };
    if (variables.empty() || is_set("OPSBUILD_KNOWN_COMPILE=1") || is_set("OPSBUILD_RUN_PACKAGE={")) continue;
    // It may be about to hand itself over to the front. One that does not is found through the programs that it starts.
    if (suspect == process && is_set("OPSBUILD_FRONT=")) continue;
    pid_t ancestor = parent_of(suspect);
    while (ancestor > 0 && ancestor != root && !answers_for_its_compiles(process_words(ancestor, "cmdline")))
      ancestor = parent_of(ancestor);
    if (ancestor == root) names_.push_back(name);
  }
}

}  // namespace opsbuild
