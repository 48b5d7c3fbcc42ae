#include "compile/watch.hpp"

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <set>
#include <sstream>

#include "invocation/invocation.hpp"
#include "support/child.hpp"
#include "support/installation.hpp"
#include "support/json.hpp"
#include "support/signals.hpp"

namespace opsbuild {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Room, folder, jobs, memory_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Need, bytes, kind, compilers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Watch, room, need, least_bytes, cost_file)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cost, peak_bytes, seconds, lowered_threads)

namespace {

// A process and all that it has started.
class ProcessTree {
 public:
  explicit ProcessTree(pid_t root) : members_{root}, seen_{root} {}

  uint64_t resident_bytes() {
    const std::vector<pid_t> all = all_processes();
    const std::set<pid_t> alive(all.begin(), all.end());
    std::erase_if(members_, [&](pid_t process) { return !alive.contains(process); });
    for (const pid_t process : alive) {
      if (!seen_.contains(process) && descends(process)) members_.push_back(process);
    }
    seen_ = alive;
    uint64_t bytes = 0;
    for (const pid_t process : members_) {
      uint64_t all_pages = 0;
      uint64_t resident_pages = 0;
      std::istringstream(try_read_file(fmt::format("/proc/{}/statm", process)).value_or("")) >> all_pages >>
          resident_pages;
      bytes += resident_pages * getpagesize();
    }
    return bytes;
  }

  // All are halted first, so that none starts another or reports a death.
  void kill_all() {
    for (size_t halted = 0; halted != members_.size(); resident_bytes()) {
      halted = members_.size();
      for (const pid_t process : members_) kill(process, SIGSTOP);
    }
    for (const pid_t process : members_) kill(process, SIGKILL);
  }

 private:
  bool descends(pid_t process) const {
    while (process > 1 && !has_item(members_, process)) process = parent_of(process);
    return process > 1;
  }

  std::vector<pid_t> members_;
  std::set<pid_t> seen_;
};

class Watcher {
 public:
  Watcher(Watch watch, Strings words) : watch_(std::move(watch)), words_(std::move(words)) {
    sigemptyset(&child_signal_);
    sigaddset(&child_signal_, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal_, nullptr);
  }

  int run() {
    for (;;) {
      Need& need = watch_.need;
      const uint64_t fit = std::max<uint64_t>(1, watch_.room.memory_bytes / std::max<uint64_t>(1, need.bytes));
      if (static_cast<uint64_t>(need.compilers) > fit) {
        need.compilers = cost_.lowered_threads = static_cast<int>(fit);
        words_ = Invocation::of_command(words_).without(Role::threads).with({fmt::format("--threads={}", fit)}).words();
      }
      if (const std::optional<int> status = attempt()) return *status;
    }
  }

 private:
  // Empty if it had to give way.
  std::optional<int> attempt() {
    CompilerTurn turn(watch_.room, watch_.need);
    const auto start = std::chrono::steady_clock::now();
    const pid_t child = start_child(words_[0], words_);
    ProcessTree tree(child);
    uint64_t peak_bytes = watch_.least_bytes;
    int status = W_EXITCODE(127, 0);
    rusage usage{};
    for (const timespec pause{0, 100'000'000}; child > 0 && wait4(child, &status, WNOHANG, &usage) == 0;) {
      if (sigtimedwait(&child_signal_, nullptr, &pause) > 0) continue;
      const uint64_t used_bytes = tree.resident_bytes();
      peak_bytes = std::max(peak_bytes, used_bytes);
      if (!must_give_way(turn, used_bytes)) continue;
      tree.kill_all();
      wait_for_child(child);
      watch_.need = {std::max(watch_.need.bytes, peak_bytes * 3 / 2 / watch_.need.compilers), "",
                     watch_.need.compilers};
      return std::nullopt;
    }
    if (status != 0) return status;
    peak_bytes = std::max<uint64_t>(peak_bytes, usage.ru_maxrss * 1024);
    cost_.peak_bytes = std::max<uint64_t>(peak_bytes / watch_.need.compilers, usage.ru_maxrss * 1024);
    cost_.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    turn.finish(peak_bytes);
    write_file(watch_.cost_file, stored_text(cost_));
    return status;
  }

  bool must_give_way(CompilerTurn& turn, uint64_t used_bytes) const {
    try {
      const CompilerTurn::Crowding crowding = turn.report(used_bytes);
      return crowding == CompilerTurn::Crowding::with_earlier_steps ||
             (crowding == CompilerTurn::Crowding::by_itself && watch_.need.compilers > 1);
    } catch (const fs::filesystem_error&) {
      return false;  // the disk is full, which the compiler will tell
    }
  }

  Watch watch_;
  Strings words_;
  sigset_t child_signal_{};
  Cost cost_;
};

}  // namespace

Strings watch_words(const Watch& watch) {
  return {own_program(), "__watch", trim(stored_text(watch))};
}

std::optional<Cost> read_cost(const fs::path& file) {
  return read_as<Cost>(file);
}

int watch_compile(const Strings& arguments) {
  const Watch watch = parse_as<Watch>(arguments.at(0)).value_or(Watch());
  return pass_on_status(Watcher(watch, {arguments.begin() + 1, arguments.end()}).run());
}

}  // namespace opsbuild
