// The first half of the pipeline, which `build`, `build --dry-run` and `report` share:
//
//   probe -> targets -> source -> plan
//
// Each stage runs once, and gets only the const results of those before it. `probe_platform` is called before it,
// because the default prefix depends on it, and a build must hold the prefix's lock before the slow probes begin.
#pragma once

#include <optional>
#include <string>

#include "experiment/inquiry.hpp"
#include "machine/toolchain.hpp"
#include "plan/targets.hpp"
#include "sources/selection.hpp"

namespace opsbuild {

enum class Purpose {
  build,    // probes work in the build folder and are remembered there, and a source may keep notes in the prefix
  dry_run,  // only temporary files are written, though what a build has remembered is used
  report,   // the same, and no op is selected or planned
};

struct Request {
  Purpose purpose = Purpose::report;
  Strings ops = {};  // by their full names; none stands for all
  Substitutes substitutes = Substitutes::none;
  Cuda cuda = Cuda::if_torch_has_it;
  std::string cuda_home = {};
  TargetRequest targets = {};
  Strings launcher = {};
  fs::path build_dir = {};  // only a build writes there
  Diagnose diagnose = Diagnose::by_experiment;
  Extras extras = {};
  ScriptRunner run_script = run;
  bool may_put_off_toolkit_test = false;  // if only the report needs its result
};

struct Resolution {
  Request request;
  Machine machine;
  Targets targets;
  Host host;
  Catalog catalog;
  std::optional<Problem> source_problem;  // the source could not be read, so no op is in `catalog` or in `plan`
  Selection selection;
  Libraries libraries;  // of all ops in the source and the prefix; for a dry run, of those selected
  Plan plan;
  bool has_untested_toolkit = false;  // so no report may be made of it
};

// Throws only for a fault in what the user has asked for. A fault of the machine is a `problem` in the result.
Resolution resolve(const Source& source, const Platform& platform, const Prefix& prefix, const Request& request);

// The same, on a machine that has been probed already.
Resolution resolve_on(const Machine& machine, const Source& source, const Prefix& prefix, const Request& request);

// Makes up for a test that was put off.
Resolution with_toolkit_tested(const Resolution& untested, const Source& source, const Prefix& prefix);

}  // namespace opsbuild
