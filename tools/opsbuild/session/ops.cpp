#include "session/ops.hpp"

#include <fmt/format.h>

#include "compile/standard.hpp"
#include "invocation/meaning.hpp"
#include "invocation/paths.hpp"
#include "pipeline/building.hpp"
#include "plan/listing.hpp"
#include "prefix/publish.hpp"
#include "sources/calls/calls.hpp"
#include "sources/deepspeed/source.hpp"
#include "sources/manifest/reader.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

using protocol::Happening;

// Holds the prefix's lock, unless this is a dry run.
class Turn {
 public:
  explicit Turn(const Worker& worker) : where(worker.prefix()) {
    if (worker.session.setup().is_dry) return;
    require_usable(where.prefix);
    lock_.emplace(where.prefix.root() / ".build.lock");
  }

  const NamedPrefix where;

 private:
  std::optional<FileLock> lock_;
};

// Builds the op `name` and those that come with it, and returns its record. The last lines call it `shown`.
Record build_on_the_spot(const Source& source, const std::string& name, const std::string& shown, Checks checks,
                         const Prefix& prefix, Worker& worker) {
  const SessionSetup& setup = worker.session.setup();
  Request request = setup.request;
  request.ops = {name};
  request.purpose = setup.is_dry ? Purpose::dry_run : Purpose::build;
  Resolution resolution = resolve_on(worker.machine(), source, prefix, request);
  if (resolution.source_problem) throw Error(*resolution.source_problem);
  if (setup.is_dry) append(resolution.plan.warnings, repair_for_dry_run(resolution.plan, worker.machine()));
  for (const Problem& warning : resolution.plan.warnings) note_warning(worker.session.folder(), warning);
  for (const OpPlan& op : setup.is_dry ? resolution.plan.ops : std::vector<OpPlan>())
    worker.note({Happening::planned, "", stored_text(planned_entry(op))});
  const OpPlan& op = *std::ranges::find(resolution.plan.ops, name, [](const OpPlan& each) { return each.op.name; });
  if (op.skip || (op.cuda_skip && op.op.is_call())) throw Error(op.skip ? *op.skip : *op.cuda_skip);
  if (setup.is_dry) return {};

  BuildOptions options = setup.build;
  options.checks = checks;
  options.on_count = [&](const std::string&, const FileCounts& counts) { setup.build.on_count(shown, counts); };
  options.runner = [&]() -> TestRunner& { return worker.runner(); };
  if (options.jobs == 0) options.jobs = std::atoi(variable("MAX_JOBS").c_str());
  const BuildResult result = build_selection(source, resolution, prefix, options);
  for (const Problem& warning : result.repairs) note_warning(worker.session.folder(), warning);
  const auto record = std::ranges::find(result.records, name, &Record::name);
  if (record == result.records.end() && setup.repairs_sources) {
    worker.note({Happening::repaired, "",
                 fmt::format("--repair has not edited `{}`, because it is compiled just in time and would later be "
                             "served to jobs that have not asked for edits",
                             shown)});
  }
  if (record == result.records.end())
    throw Error(prefix.read_failure(name).value_or(Failure{{"it failed", "see above"}, {}}).problem);
  note_built(worker.session.folder(), Happening::published, shown, op, std::min(result.compiled, op.compiles.size()));
  if (!record->needs.gpu_archs.empty()) note_gpus(worker.session.folder(), shown, record->needs.gpu_archs);
  return *record;
}

// A call keeps its op for as long as its key stays, so that an edited source replaces its earlier build.
std::string name_for(const Op& call, const Prefix& prefix) {
  Strings taken = read_bundled_manifest().names();
  for (;;) {
    std::string name = free_op_name(call.jit_name, taken);
    const std::vector<Record> records = prefix.read_records(name).records;
    if (records.empty() || (records[0].is_live_call() && records[0].fingerprint->call == call.call.key)) return name;
    taken.push_back(name);
  }
}

void require_what_torch_would_do(const Op& op, const Worker& worker) {
  for (const Invocation& flags :
       {Invocation(Dialect::cc, op.settings.cxx_flags), Invocation(Dialect::nvcc, op.settings.nvcc_flags)}) {
    for (const Option& option : expand_option_files(flags, op.call.folder).invocation.options(Role::side_files))
      throw Error(
          {spelled(option) + " makes files beside each object", "leave that flag out once you no longer need them"});
  }
  const Strings words = shell_split(variable("PYTORCH_NVCC")).value_or(Strings{""});
  if (words.empty() || !op.has_cuda_sources()) return;
  const Strings nvcc = Invocation::of_command(words).without(Role::launcher).words();
  const fs::path found = resolved(find_program(nvcc[0]));
  if (nvcc.size() > 1 ||
      (found != resolved(worker.machine().toolkit.nvcc) && found != resolved(worker.session.cuda_home() / "bin/nvcc")))
    throw Error({"PYTORCH_NVCC names a compiler of its own", "unset it, and choose a toolkit with --cuda-home"});
}

}  // namespace

protocol::BuiltCall build_call(const protocol::BuildCall& request, Worker& worker) {
  Op op = read_live_call(request.notes, worker.session.setup().build.build_dir / "calls");
  require_what_torch_would_do(op, worker);
  worker.use_callers_tools(op.can_use_cuda() ? request.cuda_home : "");
  const Turn turn(worker);
  op.name = name_for(op, turn.where.prefix);
  // The code is not the user's, and torch would load it whatever it changes in the process.
  const Record record =
      build_on_the_spot(FixedSource({{op}}), op.name, op.jit_name, Checks::skip, turn.where.prefix, worker);
  return {turn.where.prefix.root(), op.name, record.build};
}

void build_deepspeed_op(const protocol::BuildDeepSpeedOp& request, Worker& worker) {
  setenv("DS_ACCELERATOR", request.accelerator.c_str(), 1);
  worker.probe_platform_again();  // the command may also have installed DeepSpeed
  worker.use_callers_tools("");
  const DeepSpeedSource source;
  const std::string name = source.full_name(request.op);
  build_on_the_spot(source, name, name, worker.session.setup().build.checks, Turn(worker).where.prefix, worker);
}

}  // namespace opsbuild
