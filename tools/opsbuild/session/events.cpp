#include "session/events.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "prefix/entry.hpp"

namespace opsbuild {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FileCounts, planned, compiled, cached, is_last)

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

using protocol::Happening;

void add_to_package(const protocol::Event& event, std::vector<PackageTally>& packages) {
  auto package = std::ranges::find(packages, event.package, &PackageTally::name);
  if (package == packages.end())
    package = packages.insert(package, {.name = event.package, .last_event_s = event.time_s});
  if (event.what != Happening::began) package->seconds += event.time_s - package->last_event_s;
  package->last_event_s = event.time_s;
  if (event.what == Happening::made) append_new(package->linked, event.name);
  if (event.what == Happening::made) package->root = event.text;
  if (event.what == Happening::judged) package->libraries = parse_json(event.text);
  if (event.what == Happening::stopped) package->exception = event.problem.problem();
  if (event.what == Happening::suspicion) append_new(package->suspicions, event.problem.problem());
  const auto is_it = [&](const Json& extension) { return extension.at("name") == event.name; };
  const auto extension = std::find_if(package->extensions.begin(), package->extensions.end(), is_it);
  if (event.what == Happening::gpu_code && extension != package->extensions.end())
    (*extension)["gpu_archs"] = split(event.text, " ");
  if ((event.what == Happening::built || event.what == Happening::published) && extension == package->extensions.end())
    package->extensions.push_back({{"name", event.name}, {"gpu_archs", Strings()}});
  if (event.what != Happening::counted) return;
  const FileCounts counts = counts_in(event);
  package->files.planned += counts.planned;
  package->files.compiled += counts.compiled;
  package->files.cached += counts.cached;
  if (!event.name.empty()) package->tool = event.name;
}

std::string built_text(const std::string& name, size_t compiled, size_t files) {
  return compiled == 0
             ? fmt::format("took `{}` from the cache", name)
             : fmt::format("built `{}`: {} of {} file{} compiled", name, compiled, files, files == 1 ? "" : "s");
}

std::string line_about_tool(const PackageTally& package) {
  const int files = package.files.compiled + package.files.cached;
  if (files == 0 && package.linked.empty()) return "";
  if (package.libraries.is_null())  // its build has not come to an end

    return fmt::format("compiled {} file{} of `{}`", files, files == 1 ? "" : "s", package.name);
  Strings archs;
  for (const Json& library : package.libraries) {
    for (const std::string& arch : library.at("gpu_archs").get<Strings>()) append_new(archs, arch);
  }
  return (files == 0 ? fmt::format("linked `{}`", package.name)
                     : built_text(package.name, package.files.compiled, files)) +
         (archs.empty() ? "" : ", for GPUs " + join(archs, " "));
}

}  // namespace

protocol::PackageBuild current_package() {
  return parse_as<protocol::PackageBuild>(variable("OPSBUILD_RUN_PACKAGE")).value_or(protocol::PackageBuild());
}

void note_counts(const fs::path& folder, const std::string& package, const FileCounts& counts,
                 const std::string& tool) {
  note_event(folder, {.what = Happening::counted, .name = tool, .text = stored_text(counts), .package = package});
}

FileCounts counts_in(const protocol::Event& event) {
  return parse_as<FileCounts>(event.text).value_or(FileCounts());
}

void note_event(const fs::path& folder, protocol::Event event) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  if (const std::string package = current_package().name; !package.empty()) event.package = package;
  event.process = getpid();
  event.time_s = std::chrono::duration<double>(now).count();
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
  note_event(
      folder,
      {.what = what, .name = name, .text = built_text(name, compiled, commands.compiles.size()), .package = name});
}

void note_gpus(const fs::path& folder, const std::string& name, const Strings& archs) {
  note_event(folder, {.what = Happening::gpu_code, .name = name, .text = join(archs, " "), .package = name});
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
    if (!event.package.empty()) add_to_package(event, tally.packages);
    if (what == Happening::no_gpu) append_new(tally.lacking_gpus, {problem, event.package});
    if (what == Happening::unplanned) append_new(tally.unplanned, event.text);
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
    tally.uv_built_nothing |= what == Happening::uv_built_nothing;
    tally.has_taken_wheel |= what == Happening::took_wheel;
    const auto latest = std::find_if(lines.rbegin(), lines.rend(), is_its_line);
    if (what == Happening::gpu_code && latest != lines.rend())
      latest->gpus = event.text.empty() ? ", but no GPU has code in all of its files" : ", for GPUs " + event.text;
    tally.has_built |= is_built;
    tally.has_published |= what == Happening::published || what == Happening::recorded;
    tally.has_gpu_code |= what == Happening::gpu_code;
    tally.has_inner_build |= what == Happening::inner_run;
    tally.has_failed_inner_run |= what == Happening::inner_run && !event.text.empty();
  }
  for (const BuildLine& line : lines) append_new(tally.lines, line.text + line.gpus);
  for (const PackageTally& package : tally.packages) {
    const std::string line = package.tool.empty() ? "" : line_about_tool(package);
    if (!line.empty()) tally.lines.push_back(line);
    tally.has_served_a_tool |= !line.empty();
  }
  for (const auto& [group, keys] : entries) tally.lines.push_back(line_about_group(group, keys));
  for (const auto& [problem, name] : unfit) tally.defects.push_back(problem);
  return tally;
}

}  // namespace opsbuild
