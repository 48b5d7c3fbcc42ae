#include "pipeline/resolve.hpp"

#include "machine/libraries.hpp"
#include "report/verdict.hpp"

namespace opsbuild {
namespace {

fs::path scratch_parent(const Request& request) {
  return request.purpose == Purpose::build ? request.build_dir : temporary_root();
}

ToolchainRequest toolchain_request(const Source& source, const Request& request) {
  ToolchainRequest toolchain{request.cuda, {.home = request.cuda_home}, scratch_parent(request)};
  if (request.purpose != Purpose::build) return toolchain;
  toolchain.toolkit.memory = request.build_dir / "probes";
  const Catalog* known = source.known_ops();
  if (known == nullptr
          ? source.may_use_cuda()
          : std::ranges::any_of(select_ops(*known, request.ops, request.substitutes).ops, &Op::can_use_cuda)) {
    toolchain.toolkit.test = KernelTest::to_object;
  }
  return toolchain;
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
  const Machine machine = probe_machine(platform, toolchain_request(source, request));
  const Targets targets = choose_targets(request.targets, machine);

  const auto [catalog, source_problem] =
      read_source(source, {.machine = machine,
                           .targets = targets,
                           .prefix = prefix,
                           .writing = request.purpose == Purpose::build ? Writing::to_prefix : Writing::none,
                           .needed = request.substitutes == Substitutes::none ? request.ops : Strings()});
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
