#include "pipeline/resolve.hpp"

#include <future>

#include "machine/libraries.hpp"
#include "prefix/inputs.hpp"
#include "report/verdict.hpp"

namespace opsbuild {
namespace {

fs::path scratch_parent(const Request& request) {
  return request.purpose == Purpose::build ? request.build_dir : temporary_root();
}

// Libraries are also sought in the toolkit's folders, so then it matters which toolkit is chosen.
bool links_a_library(const Op& op) {
  const Settings settings = settings_without_cuda(op);
  return !linked_libraries(settings).empty() || !settings.dependencies.empty();
}

ToolchainRequest toolchain_request(const Source& source, const Request& request) {
  ToolchainRequest toolchain{request.cuda, {.home = request.cuda_home}, scratch_parent(request)};
  toolchain.toolkit.proofs = {request.build_dir / "probes", request.purpose == Purpose::build};
  const Catalog* known = source.known_ops();
  toolchain.toolkit.keeps_nvccs_host = known != nullptr && std::ranges::all_of(known->ops, &Op::is_call);
  if (request.purpose != Purpose::build) return toolchain;
  const std::vector<Op> ops =
      known == nullptr ? std::vector<Op>() : select_ops(*known, request.ops, request.substitutes).ops;
  if (known == nullptr ? source.may_use_cuda() : std::ranges::any_of(ops, &Op::can_use_cuda)) {
    toolchain.toolkit.test = KernelTest::to_object;
  } else if (known != nullptr && request.may_put_off_toolkit_test && std::ranges::none_of(ops, links_a_library)) {
    toolchain.toolkit.test = KernelTest::none;
  }
  return toolchain;
}

// The later stages want these, and the probes leave a core free.
void read_inputs_ahead(const Prefix& prefix) {
  for (const std::string& op : prefix.ops()) {
    for (const Record& record : prefix.read_records(op).records) read_inputs(prefix.folder(record));
  }
}

std::pair<Catalog, std::optional<Problem>> read_source(const Source& source, const SourceContext& context) {
  try {
    return {source.read(context), std::nullopt};
  } catch (const Error& error) {
    if (error.exit() == Exit::usage) throw;
    return {{}, error.problem()};
  }
}

}  // namespace

Resolution resolve(const Source& source, const Platform& platform, const Prefix& prefix, const Request& request) {
  const ToolchainRequest toolchain = toolchain_request(source, request);
  const std::future<void> reading = std::async(std::launch::async, read_inputs_ahead, std::cref(prefix));
  Machine machine = probe_machine(platform, toolchain);
  if (request.diagnose == Diagnose::by_experiment) {
    investigate_probes(machine, request.purpose != Purpose::build || toolchain.toolkit.test == KernelTest::to_object);
  }
  Resolution resolution = resolve_on(machine, source, prefix, request);
  resolution.has_untested_toolkit = machine.cuda_wanted && toolchain.toolkit.test == KernelTest::none;
  return resolution;
}

Resolution with_toolkit_tested(const Resolution& untested, const Source& source, const Prefix& prefix) {
  Request request = untested.request;
  request.may_put_off_toolkit_test = false;
  return resolve_on(with_toolkit_probed(untested.machine, toolchain_request(source, request)), source, prefix, request);
}

Resolution resolve_on(const Machine& machine, const Source& source, const Prefix& prefix, const Request& request) {
  Targets targets = choose_targets(request.targets, machine);
  targets.extras = request.extras;

  const auto [catalog, source_problem] =
      read_source(source, {.machine = machine,
                           .targets = targets,
                           .prefix = prefix,
                           .writing = request.purpose == Purpose::build ? Writing::to_prefix : Writing::none,
                           .needed = request.substitutes == Substitutes::none ? request.ops : Strings(),
                           .run_script = request.run_script});
  const bool plans = request.purpose != Purpose::report && !source_problem;
  const Selection selection = plans ? select_ops(catalog, request.ops, request.substitutes) : Selection();
  // The report also says whether the ops that were not selected could be built, so their libraries are needed too.
  std::vector<Op> ops =
      request.purpose == Purpose::dry_run ? std::vector<Op>() : list_ops(catalog, prefix, machine, request.ops).ops;
  append(ops, selection.ops);
  const Libraries libraries = find_libraries(ops, machine, scratch_parent(request));

  Plan plan = make_plan(selection.ops, {machine, targets, libraries, request.launcher});
  append(plan.warnings, source.warnings(plan));
  return {request,        machine,   targets,   source.host(machine), catalog,
          source_problem, selection, libraries, std::move(plan)};
}

}  // namespace opsbuild
