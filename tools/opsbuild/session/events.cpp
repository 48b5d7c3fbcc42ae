#include "session/events.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "prefix/entry.hpp"

namespace opsbuild {

namespace {

struct BuildLine {
  std::string name;
  std::string text;
  std::string gpus = {};
};

std::string line_about_group(const std::string& group, const std::map<std::string, bool>& keys) {
  const size_t fresh = std::ranges::count_if(keys, [](const auto& key) { return key.second; });
  if (fresh == 0) return fmt::format("took {} of `{}` from the prefix", entry_count(keys.size()), group);
  return fmt::format("recorded {} of `{}`{}", entry_count(fresh), group,
                     fresh == keys.size() ? "" : fmt::format(", and took {} from the prefix", keys.size() - fresh));
}

}  // namespace

using protocol::Happening;

void note_event(const fs::path& folder, const protocol::Event& event) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  try {
    if (is_folder(folder))
      write_file(folder / "events" / fmt::format("{}-{}.json", now.count(), getpid()), stored_text(event));
  } catch (const fs::filesystem_error&) {
    // Only the last lines lack it.
  }
}

void note_warning(const fs::path& folder, const Problem& problem) {
  note_event(folder, {.what = Happening::warning, .problem = protocol::Told::of(problem)});
}

void note_built(const fs::path& folder, Happening what, const std::string& name, const Commands& commands,
                size_t compiled) {
  const size_t files = commands.compiles.size();
  note_event(folder, {what, name,
                      compiled == 0 ? fmt::format("took `{}` from the cache", name)
                                    : fmt::format("built `{}`: {} of {} file{} compiled", name, compiled, files,
                                                  files == 1 ? "" : "s")});
}

void note_gpus(const fs::path& folder, const std::string& name, const Strings& archs) {
  note_event(folder, {Happening::gpu_code, name,
                      archs.empty() ? ", but no GPU has code in all of its files" : ", for GPUs " + join(archs, " ")});
}

std::vector<protocol::Event> read_events(const fs::path& folder) {
  std::vector<protocol::Event> events;
  for (const fs::path& file : list_folder(folder / "events")) {
    if (auto event = read_as<protocol::Event>(file)) events.push_back(std::move(*event));
  }
  return events;
}

Tally add_up(const std::vector<protocol::Event>& events) {
  Tally tally;
  std::vector<BuildLine> lines;
  std::vector<std::pair<Problem, std::string>> unfit;
  std::optional<Problem> made_up;
  std::map<std::string, std::map<std::string, bool>> entries;  // for each group and key, whether it is new
  for (const protocol::Event& event : events) {
    const auto is_about_it = [&](const auto& entry) { return entry.second == event.name; };
    const auto is_its_line = [&](const BuildLine& line) { return line.name == event.name; };
    const Happening what = event.what;
    const Problem problem = event.problem.problem();
    if (what == Happening::warning || what == Happening::made_up) append_new(tally.warnings, problem);
    if (what == Happening::made_up) made_up = problem;
    if (what == Happening::unfit) append_new(unfit, {problem, event.name});
    if (what == Happening::lost) append_new(tally.lost, event.name);
    if (what == Happening::failed || what == Happening::lost) {
      append_new(tally.failures, {problem, event.name});
      std::erase_if(lines, is_its_line);  // an extension is built before it is linked
    }
    if (what == Happening::linked) {
      std::erase_if(tally.failures, is_about_it);
      std::erase_if(unfit, is_about_it);
      std::erase(tally.lost, event.name);
    }
    // A call needs no such care, because it is served only to a job that asks for the same flags and sources.
    if (what == Happening::linked && made_up) {
      append_new(tally.defects, made_up->after("a wrong number may be compiled into the package: "));
      std::erase(tally.warnings, *made_up);
    }
    if (what == Happening::recorded || what == Happening::served)
      entries[event.name][event.text] |= what == Happening::recorded;
    if (what == Happening::used_torch) tally.torches[event.name] = event.torch;
    if (what == Happening::other_compiler) append_new(tally.other_compilers, event.name);
    if (what == Happening::may_fetch) append_new(tally.forcing_variables, event.name);
    if (what == Happening::repaired) append_new(tally.repairs, event.text);
    if (what == Happening::planned) tally.plan.push_back(parse_json(event.text));
    const bool is_built = what == Happening::built || what == Happening::published;
    if (is_built || what == Happening::left) lines.push_back({event.name, event.text});
    if (what == Happening::added_wheel) lines.push_back({event.name, "added " + event.name});
    if (what == Happening::took_wheel) lines.push_back({event.name, "found " + event.name});
    if (what == Happening::bad_wheel) append_new(tally.bad_wheels, problem);
    tally.has_taken_wheel |= what == Happening::took_wheel;
    const auto latest = std::find_if(lines.rbegin(), lines.rend(), is_its_line);
    if (what == Happening::gpu_code && latest != lines.rend()) latest->gpus = event.text;
    tally.has_built |= is_built;
    tally.has_published |= what == Happening::published || what == Happening::recorded;
    tally.has_gpu_code |= what == Happening::gpu_code;
    tally.has_inner_build |= what == Happening::inner_run;
    tally.has_failed_inner_run |= what == Happening::inner_run && !event.text.empty();
  }
  for (const BuildLine& line : lines) append_new(tally.lines, line.text + line.gpus);
  for (const auto& [group, keys] : entries) tally.lines.push_back(line_about_group(group, keys));
  for (const auto& [problem, name] : unfit) tally.defects.push_back(problem);
  return tally;
}

}  // namespace opsbuild
