// The experiments, with no compiler: a FakeRunner replays what the real tools have printed.
#include "experiment/inquiry.hpp"

#include <toml++/toml.h>

#include "diagnose/load.hpp"
#include "experiment/attempt.hpp"
#include "experiment/failed_step.hpp"
#include "fakes.hpp"
#include "testing.hpp"

namespace opsbuild {
namespace {

// A project in a folder of its own, and the means to repeat its failed step.
struct Bench {
  ScratchFolder scratch{temporary_root()};
  fs::path root = scratch.path() / "src";
  Machine machine = usual_machine();
  FakeClock clock;

  fs::path write(const std::string& name, const std::string& text) const {
    fs::create_directories((root / name).parent_path());
    write_file(root / name, text);
    return root / name;
  }

  FailedWork failed_compile(const Strings& flags, const std::string& error, const Project& project) const {
    const fs::path source = write("a.cpp", "");
    Strings argv = {"/usr/bin/c++", "-c", source, "-o", "a.o"};
    append(argv, flags);
    return describe_step({Stage::compile, argv, source.string() + error, scratch.path(), project}, machine);
  }
};

// The tool fails as it did, but passes where `passes` holds.
std::function<Reply(const Command&)> failing_unless(const FailedWork& work,
                                                    const std::function<bool(const Strings&)>& passes) {
  return [output = work.output, passes](const Command& command) {
    return passes(command.argv) ? Reply() : Reply{output, 1};
  };
}

Strings texts_in(toml::node_view<const toml::node> list) {
  Strings texts;
  for (size_t i = 0; list[i]; ++i) texts.push_back(list[i].value_or(""));
  return texts;
}

// tests/scenarios/test_public_reports.py has the format.
Problem replay(toml::node_view<const toml::node> report) {
  Bench bench;
  const auto saved = report["replay"];
  const auto text_of = [&](const char* key) {
    return replace_all(saved[key].value_or(""), "{src}", bench.root.native());
  };
  for (const auto& [name, text] : *report["files"].as_table()) bench.write(std::string(name), text.value_or(""));
  for (const std::string& name : texts_in(saved["empty_files"])) bench.write(name, "");
  bench.machine.torch.include_dirs = {bench.root / "torch"};

  Project project{.root = bench.root};
  const bool is_cuda = !report["files"]["demo.cpp"];
  Strings compile = {is_cuda ? "/cuda/bin/nvcc" : "/usr/bin/c++", "-c",
                     bench.root / (is_cuda ? "demo.cu" : "demo.cpp")};
  if (const Strings flags = split(text_of("flags"), " "); !flags.empty()) {
    project.declared_flags = {{text_of("key"), flags}};
    append(compile, flags);
  }
  append(compile, {"-o", "demo.o"});

  // What the compiler sees: its command line, and the source.
  const auto is_cured = [&](const Strings& argv) {
    const std::string seen = join(argv, " ") + read_file(source_of(Invocation::of_command(argv)));
    return saved["passes_with"] ? has_text(seen, text_of("passes_with")) : !has_text(seen, text_of("passes_without"));
  };
  const bool is_load = saved["fails_to_load"].value_or(false);
  bool loads = false;
  FakeRunner runner(bench.clock, [&](const Command& command) {
    if (!has_item(command.argv, "-c")) return Reply();
    loads = is_cured(command.argv);
    return loads || is_load ? Reply() : Reply{text_of("output"), 1};
  });
  FailedWork work = describe_step({Stage::compile, compile, text_of("output"), bench.root, project}, bench.machine);
  if (is_load) {
    work.stage = Stage::load;
    work.link = {"/usr/bin/c++", "-shared", "demo.o"};
    work.library = bench.root / "libdemo.so";
    work.guess = explain_load_failure({work.library, project.origin, work.output, {}, {}}, bench.machine);
    work.error = work.output + std::exchange(work.guess.finding.cause, "");
    work.load = [&](const LoadRequest&) {
      return Outcome{
          .output = text_of("output"), .exit_status = std::exchange(loads, false) ? 0 : 1, .start_error = ""};
    };
  }
  return investigate(work, bench.machine, runner, bench.clock);
}

}  // namespace

TEST_CASE("reported failures that are slow to compile are explained from their saved output") {
  int replayed = 0;
  for (const fs::path& file : list_folder(TEST_DATA "/reports")) {
    const toml::table reports = toml::parse(read_file(file));
    for (const auto& [name, node] : reports) {
      const toml::node_view<const toml::node> report(node);
      if (!report["replay"]) continue;
      INFO(name.str());
      const Problem problem = replay(report);
      for (const std::string& piece : texts_in(report["cause"])) CHECK_HAS(problem.cause, piece);
      for (const std::string& piece : texts_in(report["fix"])) CHECK_HAS(problem.fix, piece);
      CHECK(problem.is_tried == report["tried"].value_or(false));
      ++replayed;
    }
  }
  CHECK(replayed > 0);
}

TEST_CASE("experiments end after 60 s, or three times the failed step") {
  for (const auto& [step_s, limit_s] : {std::pair{1.0, 60.0}, std::pair{100.0, 300.0}}) {
    Bench bench;
    FailedWork work =
        bench.failed_compile({"-O3"}, ":1:2: error: #error at once", {setup_py_origin(bench.root), bench.root});
    work.seconds = step_s;
    FakeRunner hangs(bench.clock, [](const Command&) { return Reply{.seconds = 1e6}; });
    const Problem problem = investigate(work, bench.machine, hangs, bench.clock);
    CHECK_HAS(problem.cause, "at once");
    CHECK_HAS(problem.fix, "the experiments ran out of time");
    CHECK(bench.clock.now_s() == limit_s);
    CHECK(hangs.commands.size() == 1);
  }
}

TEST_CASE("a source that there was no time to compile is not said to define a symbol") {
  Bench bench;
  const fs::path slow = bench.write("slow.cpp", "int absent();\n");
  bench.write("comment.cpp", "// absent\n");
  FailedWork work = bench.failed_compile({}, "", {setup_py_origin(bench.root), bench.root});
  work.stage = Stage::link;
  work.link = {"/usr/bin/c++", "-shared", "a.o", "-o", "a.so"};
  work.output = work.error = "a.cpp:(.text+0x5): undefined reference to `absent()'";
  Strings compiled;
  FakeRunner runner(bench.clock, [&](const Command& command) {
    append(compiled, command.argv);
    return has_item(command.argv, slow.string()) ? Reply{.seconds = 1e6} : Reply();
  });
  const Problem problem = investigate(work, bench.machine, runner, bench.clock);
  CHECK(has_item(compiled, slow.string()));
  CHECK_FALSE(has_item(compiled, (bench.root / "comment.cpp").string()));
  CHECK_FALSE(has_text(problem.cause, "defines it"));
}

TEST_CASE("the one flag at fault among 64 is found by halving, in any spelling") {
  for (const Strings& culprit : {Strings{"-Dsize=4"}, {"-D", "size=4"}, {"--define-macro=size=4"}, {"-Wp,-Dsize=4"}}) {
    Bench bench;
    Strings flags;
    for (int i = 0; i < 63; ++i) append(flags, i == 40 ? culprit : Strings{"-fflag" + std::to_string(i)});
    const FailedWork work = bench.failed_compile(flags, ":1:2: error: odd", {jit_call_origin(), bench.root});
    FakeRunner runner(bench.clock,
                      failing_unless(work, [&](const Strings& argv) { return !has_item(argv, culprit.back()); }));
    CHECK(investigate(work, bench.machine, runner, bench.clock).fix ==
          "remove " + join(culprit, " ") + " from the project's flags; without it the file compiles");
    CHECK(runner.commands.size() <= 14);  // two halves at each of six levels, all at once, and the unchanged step
  }
}

TEST_CASE("a step that passes unchanged blames no flag") {
  Bench bench;
  const FailedWork work = bench.failed_compile({"-O3"}, ":1:2: error: odd", {jit_call_origin(), bench.root});
  FakeRunner passes(bench.clock, [](const Command&) { return Reply(); });
  CHECK(investigate(work, bench.machine, passes, bench.clock).fix == "build again");
}

TEST_CASE("one fix is worded for whoever defines the code") {
  for (const auto& [defined_by, advice] :
       std::map<DefinedBy, std::string>{{DefinedBy::manifest, "add \"-fexceptions\" to the op's cxx_flags"},
                                        {DefinedBy::project_file, "add -fexceptions to the variable CXXFLAGS"},
                                        {DefinedBy::package, "add -fexceptions to the variable CXXFLAGS"},
                                        {DefinedBy::setup_py, "add -fexceptions to the project's extra_compile_args"},
                                        {DefinedBy::jit_call, "add \"-fexceptions\" to the call's extra_cflags"}}) {
    Bench bench;
    const FailedWork work = bench.failed_compile(
        {}, ":1:25: error: exception handling disabled, use '-fexceptions' to enable", {{defined_by}, bench.root});
    FakeRunner runner(bench.clock,
                      failing_unless(work, [](const Strings& argv) { return has_item(argv, "-fexceptions"); }));
    CHECK(investigate(work, bench.machine, runner, bench.clock).fix == advice + "; with that, the file compiles");
  }
}

TEST_CASE("no fix names a manifest's key to someone who has no manifest") {
  for (int action = 0; action <= static_cast<int>(Action::move_to_cuda_table); ++action) {
    for (const DefinedBy other :
         {DefinedBy::project_file, DefinedBy::package, DefinedBy::setup_py, DefinedBy::jit_call})
      CHECK_FALSE(search("the op|abi =|link_flags|min_arch", worded({static_cast<Action>(action), {"x"}}, other)));
  }
}

}  // namespace opsbuild
