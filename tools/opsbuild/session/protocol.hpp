// What `opsbuild run` and the hook in its command's Pythons say to each other. _serving/protocol.py has the same types,
// and tests/scenarios/test_twins.py compares the two. None of it is public.
//
// OPSBUILD_RUN names a folder that only its owner can open:
//
//   session.json   `Facts`, written once
//   socket         a Python sends a request as one line, {"kind", "caller", "request"}, with its stderr attached, and
//                  gets one line back. That is the request's answer, or else {"problem": ...}
//   events/        one file for each `Event`, from either side; `run` adds them up when the command has ended
#pragma once

#include "support/json.hpp"

// Every key is required.
#define OPSBUILD_MESSAGE NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE

namespace opsbuild::protocol {

using Variables = std::map<std::string, std::string>;

// A Problem, or none if `reason` is empty.
struct Told {
  std::string reason, fix, kind;

  static Told of(const std::optional<Problem>& problem) {
    return problem ? Told{problem->cause, problem->fix, kind_name(problem->kind)} : Told();
  }
  Problem problem() const { return {reason, fix, kind_named(kind)}; }
};
OPSBUILD_MESSAGE(Told, reason, fix, kind)

struct Facts {
  bool takes_over = false;  // under `capture` there is no socket, and torch builds
  bool is_dry = false;
  std::string python, torch, torch_version;
  std::string hook_path;      // what PYTHONPATH must begin with
  Variables users_variables;  // those that hold the hook or isolate a build, as they were before `run`
  std::string cuda_home;      // empty if no CUDA code can be built
  bool hides_cuda = false;
  std::string arch_list;  // TORCH_CUDA_ARCH_LIST, if `run` has set it
  Strings arch_flags;
  bool pretends = false;
  std::vector<int> pretended_gpus;
  Strings cpu_flags = {};  // those of --cpu; empty without it
  Strings build_requirements = {};
};
OPSBUILD_MESSAGE(Facts, takes_over, is_dry, python, torch, torch_version, hook_path, users_variables, cuda_home,
                 hides_cuda, arch_list, arch_flags, pretends, pretended_gpus, cpu_flags, build_requirements)

// The hook puts this into OPSBUILD_RUN_PACKAGE, as JSON, in a Python that runs a step of a package's build.
struct PackageBuild {
  std::string name = {}, folder = {};
  std::string isolated = {};  // the installer's temporary environment, if there is one
  bool is_in_place = false;
};
OPSBUILD_MESSAGE(PackageBuild, name, folder, isolated, is_in_place)

enum class Happening {
  unknown,
  began,          // a Python has begun to make a package
  investigating,  // experiments have begun, to find the fix for a failure
  counted,        // `text` is the JSON of `FileCounts`; `name` is the build tool, if one has asked for these files
  made,           // a build tool has linked the library `name`, whose project lies in `text`
  judged,         // `text` is the JSON of the libraries that a package's build has ended in
  no_gpu,         // those have no code for a GPU of --arch
  stopped,        // a package's script has ended in an exception
  suspicion,      // something in a package's folder that may make its build fail
  unplanned,      // a dry run has stopped before `text`
  built,          // `text` says so
  published,      // the same, and it is in the prefix
  recorded,       // a new entry of the group `name`, whose key is `text`
  served,         // the same, for one that the prefix had
  failed,
  lost,      // the same, for an extension that its project does not call optional
  linked,    // takes back what was wrong with an extension, since a project may try again or compile only as a test
  left,      // a build was not taken over, and `text` says why
  repaired,  // `text` says what was changed, which needs no more than a note
  warning,
  unfit,             // a library cannot load, whatever prepares the process
  made_up,           // a warning that a number of a pretended GPU was read
  used_torch,        // `torch` is what a build is about to use
  may_fetch,         // a setup.py may download a ready wheel, unless the variable `name` is TRUE
  planned,           // in a dry run; `text` is the JSON of the plan
  gpu_code,          // some was built, and `text` says for which GPUs
  other_compiler,    // the job has compiled with `name` by itself
  inner_run,         // another `run` in the command has seen a build, and has told its story itself
  wheel_facts,       // `text` is the JSON of what `opsbuild wheel` must know of the extension `name`
  added_wheel,       // `name` is its file's
  took_wheel,        // the same, for one that was there
  bad_wheel,         // a wheel could not be made, or taken
  uv_built_nothing,  // uv has run, and has not even set up a build
};
NLOHMANN_JSON_SERIALIZE_ENUM(Happening, {{Happening::unknown, nullptr},
                                         {Happening::began, "began"},
                                         {Happening::investigating, "investigating"},
                                         {Happening::counted, "counted"},
                                         {Happening::made, "made"},
                                         {Happening::judged, "judged"},
                                         {Happening::no_gpu, "no_gpu"},
                                         {Happening::stopped, "stopped"},
                                         {Happening::suspicion, "suspicion"},
                                         {Happening::unplanned, "unplanned"},
                                         {Happening::built, "built"},
                                         {Happening::published, "published"},
                                         {Happening::recorded, "recorded"},
                                         {Happening::served, "served"},
                                         {Happening::failed, "failed"},
                                         {Happening::lost, "lost"},
                                         {Happening::linked, "linked"},
                                         {Happening::left, "left"},
                                         {Happening::repaired, "repaired"},
                                         {Happening::warning, "warning"},
                                         {Happening::unfit, "unfit"},
                                         {Happening::made_up, "made_up"},
                                         {Happening::used_torch, "used_torch"},
                                         {Happening::may_fetch, "may_fetch"},
                                         {Happening::planned, "planned"},
                                         {Happening::gpu_code, "gpu_code"},
                                         {Happening::other_compiler, "other_compiler"},
                                         {Happening::inner_run, "inner_run"},
                                         {Happening::wheel_facts, "wheel_facts"},
                                         {Happening::added_wheel, "added_wheel"},
                                         {Happening::took_wheel, "took_wheel"},
                                         {Happening::bad_wheel, "bad_wheel"},
                                         {Happening::uv_built_nothing, "uv_built_nothing"}})

struct UsedTorch {
  std::string root, version;
  std::string build_id;  // empty if its libraries are not in `root`
};
OPSBUILD_MESSAGE(UsedTorch, root, version, build_id)

struct Event {
  Happening what = Happening::unknown;
  std::string name = {}, text = {};
  Told problem = {};
  UsedTorch torch = {};
  // Whoever writes it fills these in. `package` is that of OPSBUILD_RUN_PACKAGE, if that is set.
  std::string package = {};
  int process = 0;
  double time_s = 0;
};
OPSBUILD_MESSAGE(Event, what, name, text, problem, torch, package, process, time_s)

// The process that asks. Its request is served in its folder and with its variables.
struct Caller {
  std::string python, torch_version;  // empty if the request has nothing to do with its torch
  std::string folder;
  Variables variables;
};
OPSBUILD_MESSAGE(Caller, python, torch_version, folder, variables)

// A command as setuptools or torch's ninja file would run it.
struct ProjectCommand {
  Strings words;
  std::string folder;
};
OPSBUILD_MESSAGE(ProjectCommand, words, folder)

// Asks whether these can be taken over. A problem says why not.
struct ReadCommands {
  std::vector<ProjectCommand> commands;
};
OPSBUILD_MESSAGE(ReadCommands, commands)
struct Outputs {
  Strings files;  // where each command would write
};
OPSBUILD_MESSAGE(Outputs, files)

struct Extension {
  std::string name;
  std::vector<ProjectCommand> commands;
  Strings places;  // where to put each command's output
};
OPSBUILD_MESSAGE(Extension, name, commands, places)

struct CompileExtensions {
  std::string project, build_temp;
  std::string isolated;  // the installer's temporary environment, if there is one
  bool is_in_place = false;
  Strings pythons_flags;  // those that setuptools adds to every compile, because Python was built with them
  std::vector<Extension> extensions;
};
OPSBUILD_MESSAGE(CompileExtensions, project, build_temp, isolated, is_in_place, pythons_flags, extensions)
struct CompiledExtension {
  Told problem;
  std::string log;
};
OPSBUILD_MESSAGE(CompiledExtension, problem, log)
struct CompiledExtensions {
  std::vector<CompiledExtension> extensions;
};
OPSBUILD_MESSAGE(CompiledExtensions, extensions)

// A step in the ninja file of a tool such as FlashInfer. Later steps name `output` by that very word.
struct ToolStep {
  Strings words;
  std::string output;
};
OPSBUILD_MESSAGE(ToolStep, words, output)

struct ToolLibrary {
  std::string name;
  std::string folder;  // where the steps run
  std::vector<ToolStep> compiles;
  std::vector<ToolStep> later_steps;  // in order; the last one makes the library
  bool is_tools_own = false;          // its sources came with the tool, so the user cannot mend them
  std::string place;                  // the folder that gets the files `library` and `lookups.json`
};
OPSBUILD_MESSAGE(ToolLibrary, name, folder, compiles, later_steps, is_tools_own, place)

struct BuildLibraries {
  std::string package, release;
  Variables fixed_names;  // the tool's folders, by the names that __FILE__ is to have for them
  std::vector<ToolLibrary> libraries;
};
OPSBUILD_MESSAGE(BuildLibraries, package, release, fixed_names, libraries)
struct BuiltLibrary {
  Told problem = {};
  bool needs_python = false;
  bool needs_torch = false;
  Strings cpu_features = {};
  Strings needed = {};  // the shared libraries that it is linked with
};
OPSBUILD_MESSAGE(BuiltLibrary, problem, needs_python, needs_torch, cpu_features, needed)
struct BuiltLibraries {
  std::vector<BuiltLibrary> libraries;
};
OPSBUILD_MESSAGE(BuiltLibraries, libraries)

// The answer is always a problem. The request is a ProjectCommand.
using ExplainLink = ProjectCommand;

// The same, for a command that the tool in `package` has run, which compiles and may link too.
struct ExplainCompile {
  ProjectCommand command;
  std::string package, release;
};
OPSBUILD_MESSAGE(ExplainCompile, command, package, release)

// Writes the caller's torch into a library that the project has just linked. It has no answer.
struct AddTorchNote {
  std::string library;
};
OPSBUILD_MESSAGE(AddTorchNote, library)

// It has no answer but events.
struct TestLibraries {
  Variables libraries;  // by their extensions' names
};
OPSBUILD_MESSAGE(TestLibraries, libraries)

// Looks for what is known to break a build, before the build changes it. It has no answer but events.
struct ExamineSources {
  std::string folder;
};
OPSBUILD_MESSAGE(ExamineSources, folder)

// A wheel that the package's build has just written. It has no answer but events.
struct JudgeWheel {
  std::string folder;  // has its ELF files, laid out as in the wheel
  bool has_cuda_sources = false;
};
OPSBUILD_MESSAGE(JudgeWheel, folder, has_cuda_sources)

// Asks what a wheel needs of a machine. A problem says why it must not be published.
struct DescribeWheel {
  std::string name;
  std::string folder;         // has its ELF files, laid out as in the wheel
  Strings libraries;          // those files, which may be changed
  size_t earlier_events = 0;  // how many there were when its build began
  bool is_for_one_python = false;
  bool has_cuda_sources = false;
};
OPSBUILD_MESSAGE(DescribeWheel, name, folder, libraries, earlier_events, is_for_one_python, has_cuda_sources)
struct WheelDescription {
  std::string folder;
  std::string label = {};     // empty if it uses neither torch nor a GPU
  std::string platform = {};  // its tag; empty if it has no library
  std::string needs = {};     // JSON, as in a record
  bool cuda_left_out = false;
  Strings asked_archs = {};
  Strings inputs = {};  // the files that its compiles have read, less those of the system
  Strings edited = {};  // those of which they have read a copy that --repair has edited
};
OPSBUILD_MESSAGE(WheelDescription, folder, label, platform, needs, cuda_left_out, asked_archs, inputs, edited)

struct BuildCall {
  std::string notes;      // the folder that _jit/notes.py has written for it
  std::string cuda_home;  // where torch would take nvcc from
};
OPSBUILD_MESSAGE(BuildCall, notes, cuda_home)
struct BuiltCall {
  std::string prefix, op, build;
};
OPSBUILD_MESSAGE(BuiltCall, prefix, op, build)

// As `ToolRelease`.
struct Release {
  std::string package, release, file, checksum;
};
OPSBUILD_MESSAGE(Release, package, release, file, checksum)

// It has no answer but events. prefix/entry.hpp describes the fields.
struct PublishEntry {
  std::string group, key;
  std::string folder;  // has the files
  Strings files;
  Release tool;
  bool needs_python = false;
  bool needs_torch = false;
  Strings cpu_features, gpu_archs;
  Variables notes;
  std::string command;
  bool is_incidental = false;
};
OPSBUILD_MESSAGE(PublishEntry, group, key, folder, files, tool, needs_python, needs_torch, cpu_features, gpu_archs,
                 notes, command, is_incidental)

// Compiles a stand-in for the driver's library, with the functions of that cuda.h. It has no answer.
struct MakeDriverStub {
  std::string header;
  std::string library;  // in a scratch folder
};
OPSBUILD_MESSAGE(MakeDriverStub, header, library)

// Asks which features of the CPU a compiler may use with its flags. The request is a ProjectCommand with no source.
using ReadCpuFeatures = ProjectCommand;
struct CpuFeatures {
  Strings names;  // as in /proc/cpuinfo
};
OPSBUILD_MESSAGE(CpuFeatures, names)

// It has no answer but events.
struct BuildDeepSpeedOp {
  std::string op, accelerator;
};
OPSBUILD_MESSAGE(BuildDeepSpeedOp, op, accelerator)

}  // namespace opsbuild::protocol
