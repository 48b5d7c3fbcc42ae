#include "session/progress.hpp"

#include <fmt/format.h>

#include <csignal>

#include "support/console.hpp"

namespace opsbuild {
namespace {

std::string rough_time(double seconds) {
  const int minutes = static_cast<int>(seconds + 30) / 60;
  return seconds < 60 ? fmt::format("{} s", (static_cast<int>(seconds) / 5 + 1) * 5) : fmt::format("{} min", minutes);
}

}  // namespace

void ProgressLines::take(const protocol::Event& event) {
  using enum protocol::Happening;
  // The search ends when its failure is told.
  if (builds_.contains(event.package) && (event.what == investigating || event.what == failed || event.what == lost))
    builds_.at(event.package).is_investigating = event.what == investigating;
  const bool is_count = event.what == counted;
  if (!is_count && event.what != began) return;
  Build& build = builds_.try_emplace(event.package, Build{event.time_s}).first->second;
  if (!is_count) {
    if (build.first_file_s == 0) build.start_s = event.time_s;  // the earlier steps have only read its metadata
    build.scripts.insert(event.process);
    return;
  }
  const FileCounts counts = counts_in(event);
  if (build.first_file_s == 0) build.first_file_s = event.time_s;
  // Files that are planned after a failure are mostly the same ones, with a repair.
  build.failed = std::max(build.failed - counts.planned, 0);
  build.files.planned += counts.planned;
  build.files.compiled += counts.compiled;
  build.files.cached += counts.cached;
  build.compilers.insert(event.process);
  if (counts.is_last) build.compilers.erase(event.process);
}

std::string ProgressLines::line_about(const std::string& name, const Build& build, double now_s) {
  const FileCounts& files = build.files;
  const int done = files.compiled + files.cached;
  const int elapsed_s = static_cast<int>(now_s - build.start_s);
  std::string line = fmt::format("opsbuild: building `{}` from source", name);
  const int all = files.planned + build.failed;
  if (all > 0 && all >= done) {
    line += fmt::format(": {} of {} file{} done", done, all, all == 1 ? "" : "s");
  } else if (done > 0) {
    line += fmt::format(": {} file{} done", done, done == 1 ? "" : "s");
  }
  if (build.failed > 0) line += fmt::format(" and {} failed", build.failed);
  if (elapsed_s > 0) line += fmt::format(", after {}:{:02}", elapsed_s / 60, elapsed_s % 60);
  if (build.is_investigating) return line + "; looking for a fix, which --no-diagnose skips";
  if (files.compiled > 0 && files.planned > done)
    line += fmt::format(", about {} left",
                        rough_time((now_s - build.first_file_s) / files.compiled * (files.planned - done)));
  return line;
}

Strings ProgressLines::due(double now_s, const std::function<bool(int process)>& is_running) {
  constexpr double kLongestSilenceS = 50;
  constexpr double kPatienceS = 10;  // most packages of pure Python are built by then
  Strings lines;
  for (auto& [name, build] : builds_) {
    for (std::set<int>* processes : {&build.scripts, &build.compilers})
      std::erase_if(*processes, [&](int process) { return !is_running(process); });
    if (build.scripts.empty() && build.compilers.empty()) continue;
    const int done = build.files.compiled + build.files.cached;
    const bool is_due = build.last_done < 0
                            ? !build.compilers.empty() || now_s >= build.start_s + kPatienceS
                            : now_s >= build.last_line_s + (done > build.last_done ? interval_s_ : kLongestSilenceS);
    if (!is_due) continue;
    lines.push_back(line_about(name, build, now_s));
    build.last_line_s = now_s;
    build.last_done = done;
  }
  return lines;
}

ProgressWatch::ProgressWatch(const fs::path& folder)
    : events_(folder / "events"), lines_(is_terminal(stderr) ? 10 : 20) {}

void ProgressWatch::read_new_events() {
  // A job may go on for days with no new event. A folder's time is too coarse to show one in the same moment.
  std::error_code gone;
  const fs::file_time_type changed = fs::last_write_time(events_, gone);
  if (std::is_lt(changed + std::chrono::seconds(2) <=> listed_) && !read_.empty()) return;
  listed_ = fs::file_time_type::clock::now();
  for (const fs::path& file : list_folder(events_)) {
    const std::optional<protocol::Event> event = read_.contains(file) ? std::nullopt : read_as<protocol::Event>(file);
    if (event && read_.insert(file).second) lines_.take(*event);
  }
}

void ProgressWatch::look() {
  const double now_s = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  if (now_s < next_look_s_) return;
  next_look_s_ = now_s + 0.25;
  read_new_events();
  for (const std::string& line : lines_.due(now_s, [](int process) { return kill(process, 0) == 0; }))
    print_remark((is_terminal(stderr) ? "\r\x1b[K" : "") + line);  // pip's spinner is on that line
}

}  // namespace opsbuild
