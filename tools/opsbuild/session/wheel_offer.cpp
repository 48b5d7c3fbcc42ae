#include "session/wheel_offer.hpp"

#include <fmt/format.h>

#include "machine/child_result.hpp"
#include "machine/compiler.hpp"
#include "session/session.hpp"
#include "session/target.hpp"
#include "support/console.hpp"
#include "support/installation.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

constexpr const char* kAddAWheel = "opsbuild wheel";

bool names_program(const Strings& command, const char* pattern) {
  return std::ranges::any_of(command, [&](const std::string& word) {
    return search(pattern, fs::path(word).filename().string()).has_value();
  });
}

// This machine, with the GPUs and the CPU that the user has named in place of its own.
Host host_for_wheels(const Session& session) {
  const Machine& machine = session.machine();
  const TargetRequest& targets = session.setup().request.targets;
  Host host = host_of(machine, machine.cuda_wanted ? machine.driver : Driver());
  if (machine.cuda_wanted && (targets.archs_are_named || host.gpus.empty()) && !targets.archs.empty()) {
    host.gpus.clear();
    for (const Arch& arch : targets.archs) host.gpus.push_back(arch.number);
    host.torch_archs.clear();
    host.driver_cuda = "999";  // that of the machines with those GPUs is not known
  }
  if (!targets.cpu.empty() && !machine.compiler.problem) {
    const Strings flags = choose_targets(targets, machine).named_cpu_flags;
    host.cpu_features = probe_cpu_features(machine.compiler, flags, session.folder());
  }
  return host;
}

// PTX will do for an install, but whoever names a GPU to `opsbuild wheel` wants the code that a build would make for
// it.
bool was_built_for(const Json& wheel, const Archs& wanted, const std::string& torch_cuda) {
  Archs asked;
  for (const std::string& text : wheel.at("asked_archs").get<Strings>()) asked.push_back(parse_arch(text).value());
  return std::ranges::all_of(wanted, [&](const Arch& one) {
    return std::ranges::any_of(asked, [&](const Arch& arch) {
      return arch.cubin_runs_on(one.number, torch_cuda) && (one.suffix.empty() || one.suffix == arch.suffix) &&
             (arch.ptx || !one.ptx);
    });
  });
}

std::optional<Problem> wheel_misfit(const Json& wheel, Record record, const Host& host, const Session& session) {
  const Machine& machine = session.machine();
  if (session.setup().adds_wheels && machine.cuda_wanted) {
    const TargetRequest& targets = session.setup().request.targets;
    Archs wanted = wanted_gpus(targets, machine);
    if (wanted.empty()) wanted = choose_targets(targets, machine).gpus.archs;
    const bool has_gpu_code = !record.needs.gpu_archs.empty();
    // A package may have no code for one of them, and another build would not change that.
    if (has_gpu_code && was_built_for(wheel, wanted, machine.torch.cuda)) {
      record.needs.gpu_archs.clear();
    } else if (has_gpu_code) {
      return Problem{"it was built for " + join_prose(record.needs.gpu_archs), ""};
    }
  }
  if (std::optional<Problem> problem = choose_record({record}, host, kAddAWheel).problem) return problem;
  if (wheel.at("folder") == torch_label(machine.torch)) return std::nullopt;
  return Problem{"it was built beside " + wheel.at("folder").get<std::string>(), ""};
}

Json ask_wheel_index(const Session& session, const char* action, const Json& order) {
  const fs::path file = session.folder() / "wheel_order.json";
  write_file(file, stored_text(order));
  const Outcome outcome = run(
      {{session.machine().python.executable, "-S", own_file("python/opsbuild/_scripts/wheel_index.py"), action, file},
       {},
       {},
       0});
  Json result =
      find_result(outcome.output).value_or(Json{{"cause", "reading the wheels failed: Python " + outcome.summary()}});
  if (result.contains("cause")) throw Error({result["cause"], result.value("fix", "check the folder of the wheels")});
  for (const Json& warning : result.value("warnings", Json::array())) print_warning({warning.at(0), warning.at(1)});
  return result;
}

}  // namespace

bool names_an_installer(const Strings& command) {
  return names_program(command, "^(pip[0-9.]*|uv)$");
}

std::string torch_label(const Torch& torch) {
  std::string release = torch.version.substr(0, torch.version.find('+'));
  if (const auto plain = search("^([0-9]+[.][0-9]+)[.]0$", release)) release = (*plain)[1];
  return fmt::format("torch{}.{}", release, torch.cuda.empty() ? "cpu" : "cu" + replace_all(torch.cuda, ".", ""));
}

Archs wanted_gpus(const TargetRequest& targets, const Machine& machine) {
  if (!machine.cuda_wanted) return {};
  if (!targets.archs.empty()) return targets.archs;
  Archs visible;
  for (const int gpu : usable_gpus(host_of(machine, machine.driver))) visible.push_back({gpu, ""});
  return normalized(visible);
}

WheelOffer::WheelOffer(const Session& session, const Strings& command)
    : session_(session), packages_(installed_into(command, session.machine().python)) {
  const SessionSetup& setup = session.setup();
  const std::string folder = torch_label(session.machine().torch);
  const bool changes_folder = setup.adds_wheels && !setup.is_dry;
  try {
    index_ = ask_wheel_index(
        session, changes_folder ? "refresh" : "read",
        {{"place", setup.wheels}, {"folder", folder}, {"command", command}, {"may_be_absent", setup.adds_wheels}});
  } catch (const Error& error) {
    if (setup.adds_wheels || names_an_installer(command)) throw;
    print_warning(error.problem());
    return;
  }

  const Host host = host_for_wheels(session);
  std::vector<Record> records;  // the newest first, as the index has them
  std::map<std::string, Json> by_file;
  for (const Json& wheel : index_.at("wheels")) {
    Record record;
    std::optional<Problem> problem;
    try {
      record.library = wheel.at("file");
      record.needs = read_needs(wheel.at("needs"));
      record.cuda_left_out = wheel.at("cuda_left_out");
      problem = wheel_misfit(wheel, record, host, session);
    } catch (const std::exception&) {
      problem = {"its entry in the index is damaged", ""};
    }
    if (!problem) {
      records.push_back(record);
      by_file[record.library] = wheel;
    } else if (wheel.at("folder") == folder || !refusals_.contains(wheel.at("name"))) {
      refusals_[wheel.at("name")] = problem->after(record.library + " does not fit: ");
    }
  }
  Host ranking = host;  // they have been judged, so this only puts them in order
  if (setup.adds_wheels) ranking.gpus.clear();
  while (!records.empty()) {
    const std::string best = choose_record(records, ranking, kAddAWheel).record.value().library;
    fitting_.push_back(by_file.at(best));
    std::erase_if(records, [&](const Record& record) { return record.library == best; });
  }
  write_file(session.folder() / "wheels.json", stored_text({{"place", index_.at("place")}, {"wheels", fitting_}}));
  installed_before_ = installed_records();
}

void WheelOffer::add_to_uv(Command& command) const {
  // `uv sync` would write the page's place into its lock file, so the hook answers its builds instead.
  Strings& words = command.argv;
  const auto pip = std::ranges::find(words, "pip");
  const bool installs = pip != words.end() && pip + 1 != words.end() && (pip[1] == "install" || pip[1] == "sync");
  if (fitting_.empty() || !installs || !names_program({words.begin(), pip}, "^uv$")) return;
  const std::string page =
      ask_wheel_index(session_, "page", {{"session", session_.folder().string()}, {"command", words}}).at("page");
  // uv reads the variable only if it is not given the option.
  if (has_find_links({pip, words.end()})) {
    words.insert(pip + 2, "--find-links=" + page);
  } else {
    const std::string own = variable("UV_FIND_LINKS");
    command.environment["UV_FIND_LINKS"] = own.empty() ? page : page + "," + own;
  }
}

std::map<fs::path, fs::file_time_type> WheelOffer::installed_records() const {
  std::map<fs::path, fs::file_time_type> records;
  for (const Json& wheel : fitting_) {
    const Strings parts = split(fs::path(wheel.at("file").get<std::string>()).filename().string(), "-");
    const fs::path file = packages_ / fmt::format("{}-{}.dist-info/opsbuild.json", parts.at(0), parts.at(1));
    std::error_code absent;
    const auto written = fs::last_write_time(file.parent_path(), absent);
    if (is_file(file)) records[file] = written;
  }
  return records;
}

void WheelOffer::note_outcome(const Outcome& outcome) const {
  for (const auto& [file, written] : installed_records()) {
    if (installed_before_.contains(file) && installed_before_.at(file) == written) continue;
    const Json record = read_as<Json>(file).value_or(Json());
    const auto is_its_entry = [&](const Json& wheel) {
      return record.is_object() && wheel.at("file") == record.value("file", "");
    };
    if (std::ranges::none_of(fitting_, is_its_entry)) continue;
    const std::string name = fs::path(record.value("file", "")).filename();
    note_event(session_.folder(), {protocol::Happening::took_wheel, name, ""});
  }
  const Tally tally = add_up(read_events(session_.folder()));
  if (outcome.our_signal == 0 && !session_.setup().adds_wheels && (!outcome.ok() || !tally.torches.empty()))
    note_misses();
  const bool is_unexplained =
      !outcome.ok() && outcome.our_signal == 0 && tally.torches.empty() && tally.bad_wheels.empty();
  if (!is_unexplained || fitting_.empty()) return;
  // An installer says that a hash differs, and not what to do about it. pip even blames the requirements file.
  try {
    ask_wheel_index(session_, "check", {{"session", session_.folder().string()}, {"names", index_.at("named")}});
  } catch (const Error& error) {
    note_event(session_.folder(),
               {.what = protocol::Happening::bad_wheel, .problem = protocol::Told::of(error.problem())});
  }
}

void WheelOffer::note_misses() const {
  for (const std::string& name : index_.value("named", Strings())) {
    const auto is_of_package = [&](const Json& wheel) { return wheel.at("name") == name; };
    if (refusals_.contains(name) && std::ranges::none_of(fitting_, is_of_package))
      note_event(session_.folder(), {protocol::Happening::repaired, "", refusals_.at(name).cause});
  }
}

}  // namespace opsbuild
