#include "session/session.hpp"

#include <fmt/format.h>

#include "compile/cache_limit.hpp"
#include "machine/compiler.hpp"
#include "machine/platform.hpp"
#include "machine/toolkit_view.hpp"
#include "pipeline/reporting.hpp"
#include "session/other_compilers.hpp"
#include "session/products.hpp"
#include "session/progress.hpp"
#include "session/server.hpp"
#include "session/uv.hpp"
#include "session/wheel_offer.hpp"
#include "session/worker.hpp"
#include "support/console.hpp"
#include "support/hash.hpp"
#include "support/installation.hpp"

namespace opsbuild {
namespace {

// pip sets the last for an isolated build.
constexpr const char* kHookVariables[] = {"OPSBUILD_RUN", "PYTHONPATH", "PYTHONNOUSERSITE"};

std::optional<std::string> value_now(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

void put_back(const std::string& name, const std::optional<std::string>& value) {
  value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
}

void announce_faults(const Machine& machine, const GpuTargets& gpus, const TargetRequest& request) {
  if (gpus.problem && gpus.are_named) throw Error(*gpus.problem);
  if (machine.compiler.problem) print_warning(*machine.compiler.problem);
  if (machine.ninja.problem) print_warning(*machine.ninja.problem);
  if (gpus.problem && !machine.compiler.problem) print_warning(gpus.problem->after("no CUDA code can be built: "));
  if (request.archs_are_named && machine.torch.cuda.empty()) {
    print_warning({fmt::format("--arch has no effect, because torch {} was built without CUDA", machine.torch.version),
                   "install a CUDA build of torch", Kind::torch_cpu_only});
  }
}

bool is_on_path_as(const fs::path& program, const char* name) {
  return resolved(find_program(name)) == resolved(program);
}

}  // namespace

Session::Session(SessionSetup setup, const Platform& platform)
    : setup_(std::move(setup)),
      folder_(temporary_root()),
      machine_(probe(platform, setup_.request.cuda_home)),
      probed_with_(toolchain_variables()) {
  ScratchFolder::remove_abandoned(temporary_root());
  const TargetRequest& targets = setup_.request.targets;
  // Many commands compile no CUDA code, and so must not wait for experiments on the toolkit.
  if (setup_.request.diagnose == Diagnose::by_experiment && !may_need_no_tools())
    investigate_probes(machine_, targets.archs_are_named);
  const GpuTargets gpus = choose_targets(targets, machine_).gpus;
  if (!may_need_no_tools()) announce_faults(machine_, gpus, targets);

  for (const char* name : kHookVariables) before_[name] = value_now(name);
  add_compilers();
  if (machine_.cuda_wanted && !machine_.toolkit.problem) add_toolkit(gpus.typed);
  const fs::path hook = own_file("python/_opsbuild_hook.py").parent_path();
  put_first("PYTHONPATH", {hook / "startup", hook});
  if (setup_.is_prefix_named) put_first("OPSBUILD_PREFIX", {setup_.prefix.prefix.root()});
  set("OPSBUILD_RUN", folder());
  if (setup_.builds == Builds::taken_over) {
    for (const char* name : {"OPSBUILD_NO_JIT", "OPSBUILD_DISABLE"}) set(name, "");
    set("OPSBUILD_RUN_PACKAGE", "");
    add_front();
    write_build_constraints(hook);
    setup_.build.on_count = [events = folder()](const std::string& owner, const FileCounts& counts) {
      note_counts(events, owner, counts);
    };
  }
  write_facts(gpus, hook);
}

Machine Session::probe(const Platform& platform, const std::string& cuda_home) const {
  const fs::path& build_dir = setup_.request.build_dir;
  const ToolkitRequest toolkit{.home = cuda_home,
                               .test = KernelTest::to_object,
                               .proofs = {build_dir / "probes", true},
                               .keeps_nvccs_host = true};
  return probe_machine(platform, {setup_.request.cuda, toolkit, build_dir});
}

bool Session::has_probed_tools() const {
  return toolchain_variables() == probed_with_;
}

void Session::set(const std::string& name, const std::string& value) {
  before_.try_emplace(name, value_now(name));
  environment_[name] = value;
}

void Session::put_first(const char* name, const Paths& folders) {
  Strings entries(folders.begin(), folders.end());
  const std::string value = (environment_.contains(name) ? environment_[name] : value_now(name)).value_or("");
  if (!value.empty()) entries.push_back(value);
  set(name, join(entries, ":"));
}

void Session::put_last(const char* name, const std::string& entry) {
  const std::string value = value_now(name).value_or("");
  if (!has_item(split(value, ":"), entry)) set(name, value.empty() ? entry : value + ":" + entry);
}

void Session::take_hook_out() const {
  for (const char* name : kHookVariables) put_back(name, before_.at(name));
}

void Session::restore_users_variables() const {
  take_hook_out();
  for (const auto& [name, value] : environment_) {
    if (value_now(name) == value) put_back(name, before_.at(name));
  }
}

// torch and setuptools take the compilers that are named c++, g++ and gcc, unless variables name others.
void Session::add_compilers() {
  const Compiler& compiler = machine_.compiler;
  const bool is_usual = is_on_path_as(compiler.path, "c++") && !find_program("g++").empty();
  if (!compiler.problem && variable("CXX").empty() && !is_usual) set("CXX", compiler.path);
  if (machine_.ninja.problem || is_on_path_as(machine_.ninja.path, "ninja")) return;
  // CMake remembers the path of its ninja, so one that works stays, and a link must outlast the session.
  const fs::path own = find_program("ninja");
  if (!own.empty() && opsbuild::run({{own, "--version"}}).ok()) return;
  const fs::path links =
      setup_.request.build_dir / "toolkits" / ("ninja-" + hash_text(machine_.ninja.path.native()).substr(0, 16));
  replace_link(links / "ninja", machine_.ninja.path);
  put_first("PATH", {links});
}

void Session::add_toolkit(const Archs& named) {
  cuda_home_ = toolkit_view(machine_, setup_.request.build_dir);
  for (const char* name : {"CUDA_HOME", "CUDA_PATH"}) set(name, cuda_home_);
  if (find_program("nvcc") != cuda_home_ / "bin/nvcc") put_first("PATH", {cuda_home_ / "bin"});
  put_last("LIBRARY_PATH", cuda_home_ / "lib64/stubs");  // a driver often has no libcuda.so to link with
  if (cuda_home_ != machine_.toolkit.home) {
    put_last("CMAKE_INCLUDE_PATH", cuda_home_ / "include");
    put_last("CMAKE_LIBRARY_PATH", cuda_home_ / "lib64");
  }
  const fs::path& host = machine_.toolkit.host_compiler;
  if (!is_on_path_as(host, "g++")) {
    for (const char* name : {"NVCC_CCBIN", "CUDAHOSTCXX"}) set(name, host);
  }
  if (named.empty()) return;
  Strings for_torch;
  Strings for_cmake;
  for (const Arch& arch : named) {
    for_torch.push_back(replace_all(arch.text(), "f", ""));  // torch knows no `f` architectures
    for_cmake.push_back(
        fmt::format("{}{}{}", arch.number, arch.suffix, arch.ptx || arch == named.back() ? "" : "-real"));
  }
  set("TORCH_CUDA_ARCH_LIST", join(for_torch, ";"));
  set("CUDAARCHS", join(for_cmake, ";"));
}

void Session::add_front() {
  const std::string library = front_library(folder());
  if (library.empty()) return;
  put_last("LD_PRELOAD", library);
  set("OPSBUILD_FRONT", own_program());
  if (setup_.build.jobs == 0) return;
  set("MAX_JOBS", std::to_string(setup_.build.jobs));
  if (variable("CMAKE_BUILD_PARALLEL_LEVEL").empty())
    set("CMAKE_BUILD_PARALLEL_LEVEL", std::to_string(setup_.build.jobs));
}

void Session::write_build_constraints(const fs::path& hook) const {
  const Outcome stub = opsbuild::run(
      {{machine_.python.executable, hook / "opsbuild/_run/torch_stub.py", folder(), machine_.torch.version}});
  if (stub.ok())
    write_file(folder() / "constraints.txt", last_line(stub.output) + "\n" + join(setup_.build_requirements, "\n"));
}

void Session::write_facts(const GpuTargets& gpus, const fs::path& hook) const {
  const bool hides_cuda = setup_.request.cuda == Cuda::left_out;
  protocol::Facts facts{.takes_over = setup_.builds == Builds::taken_over,
                        .is_dry = setup_.is_dry,
                        .python = machine_.python.executable,
                        .torch = machine_.torch.root,
                        .torch_version = machine_.torch.version,
                        .hook_path = fmt::format("{0}/startup:{0}", hook.string()),
                        .users_variables = {},
                        .cuda_home = cuda_home_,
                        .hides_cuda = hides_cuda,
                        .arch_list = environment_.contains("TORCH_CUDA_ARCH_LIST")
                                         ? environment_.at("TORCH_CUDA_ARCH_LIST").value_or("")
                                         : "",
                        .arch_flags = gencode_flags(gpus.archs),
                        .pretends = hides_cuda || (gpus.are_named && machine_.driver.gpus.empty()),
                        .pretended_gpus = {}};
  for (const char* name : kHookVariables) facts.users_variables[name] = before_.at(name).value_or("");
  for (const Arch& arch : gpus.archs) append_new(facts.pretended_gpus, arch.number);
  facts.cpu_flags = choose_targets(setup_.request.targets, machine_).named_cpu_flags;
  facts.build_requirements = setup_.build_requirements;
  fs::create_directory(folder() / "events");
  write_file(folder() / "session.json", stored_text(facts));
}

void Session::announce_late_faults(const Strings& command, const Outcome& outcome) const {
  const Tally tally = add_up(read_events(folder()));
  const bool has_failed = !outcome.ok() && outcome.our_signal == 0 && tally.bad_wheels.empty();
  // An installer that has begun no package's build has failed for another reason, such as a download.
  const bool needed_no_tools = tally.packages.empty() && names_an_installer(command);
  if ((!has_failed || needed_no_tools) && tally.torches.empty()) return;
  try {
    announce_faults(machine_, choose_targets(setup_.request.targets, machine_).gpus, setup_.request.targets);
  } catch (const Error& error) {
    const Problem problem = error.problem().after("what has no wheel cannot be built for --arch: ");
    note_event(folder(), {.what = protocol::Happening::bad_wheel, .problem = protocol::Told::of(problem)});
  }
}

Outcome Session::run(Command command, Stdout output) const {
  std::optional<WheelOffer> wheels;
  if (!setup_.wheels.empty()) wheels.emplace(*this, command.argv).add_to_uv(command);
  command.environment.insert(environment_.begin(), environment_.end());
  std::optional<UvCache> uv_cache;
  std::optional<Server> server;
  if (setup_.builds == Builds::taken_over) {
    uv_cache.emplace(command, machine_.python);
    constrain_uv_builds(command, folder() / "constraints.txt");
    server.emplace(folder(), [&](Connection& connection) { serve(*this, connection); });
  }
  Foreground how{output, folder()};
  CompilerWatch watch;
  ProgressWatch progress(folder());
  if (server) {
    how.wait_a_moment = [&](pid_t keeper) {
      server->wait_for_callers();
      watch.look(keeper);
      if (!setup_.is_dry) progress.look();
    };
  }
  Outcome outcome = run_in_foreground(command, how);
  for (const std::string& name : watch.names()) note_event(folder(), {protocol::Happening::other_compiler, name});
  if (uv_cache && uv_cache->shows_no_build()) note_event(folder(), {protocol::Happening::uv_built_nothing});
  if (outcome.ok()) judge_linked_libraries(*this);
  if (is_folder(folder() / kTurnsFolder)) trim_cache(setup_.build.build_dir, cache_limit_bytes());
  if (wheels) wheels->note_outcome(outcome);
  if (may_need_no_tools()) announce_late_faults(command.argv, outcome);
  return outcome;
}

void Session::finish(const Tally& tally) const {
  const std::string outer = before_.at("OPSBUILD_RUN").value_or("");
  const bool has_failed = !tally.failures.empty() || !tally.defects.empty() || tally.has_failed_inner_run;
  if (!outer.empty() && !tally.saw_nothing())
    note_event(outer, {protocol::Happening::inner_run, "", has_failed ? "failed" : ""});
  for (const auto& [name, torch] : tally.torches) {
    if (!outer.empty()) note_event(outer, {.what = protocol::Happening::used_torch, .name = name, .torch = torch});
  }
  if (!tally.has_published || !is_folder(setup_.prefix.prefix.root())) return;
  Request request = setup_.request;
  request.purpose = Purpose::report;
  try {
    store_report(make_report(resolve_on(machine_, FixedSource({}), setup_.prefix.prefix, request), setup_.prefix));
  } catch (const fs::filesystem_error& error) {
    print_warning(file_problem(error).after("the prefix keeps its earlier report: "));
  }
}

}  // namespace opsbuild
