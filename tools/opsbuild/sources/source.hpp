// The contract for a source of ops.
//
// A source turns its own description of ops into a Catalog of ordinary `Op` values. All that is special about its ops
// goes into their fields (see model/op.hpp), so planning and building never ask which source an op came from.
//
//   manifest/    reads a TOML file into a Catalog, which the pipeline gets through FixedSource
//   calls/       reads a program's calls of torch's `load`, which `run` builds and `capture` writes as a manifest
//   deepspeed/   implements Source itself, because its ops depend on the machine
//   kernels/     does so too, for a kernel-builder project
//
// A source checks its own input. Each op needs a `name` that is unique and can be part of a file's name, a `version`,
// an `abi`, a `module`, `settings` with absolute paths, a `root` and an `origin`; the other fields are optional. A
// report notices changed flags only if they are in `Settings::as_typed`, or come from a file in `extra_inputs`.
//
// In one command the pipeline calls a Source in this order:
//
//   full_name, known_ops,  before any probe, perhaps several times, so that a wrong name is refused at once
//   may_use_cuda
//   read                   once, after the machine is probed and the targets are chosen
//   warnings, host         once each, after the selected ops are planned, and also if `read` has failed
//   record_selection       after a build has published the ops
//
// Only `read` and `record_selection` may run a program or write a file. A fault is thrown as an Error: one with the
// exit status `usage` ends the command, and any other is also shown in the report, on its DeepSpeed line.
//
// To add a source:
//
//   1. Make a folder here that returns a Catalog or, if the ops depend on the machine, implements Source.
//   2. Accept its option in main.cpp, and choose it in `chosen_source` in cli/options.cpp. Only `build` and `report`
//      take a source; the other subcommands work from the prefix.
//   3. Unless its builds can be made again from an opsbuild manifest, implement History (sources/history.hpp), and
//      choose it in `Histories::of`. Give `_rebuild_command` in _runtime/loader.py the same hint.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/plan.hpp"
#include "prefix/fit.hpp"
#include "prefix/prefix.hpp"
#include "support/process.hpp"

namespace opsbuild {

// All the ops of a source, in the order in which they are shown. Names are unique, and paths are absolute.
struct Catalog {
  std::vector<Op> ops;
  std::string description = {};  // names the source in an error, as "the bundled manifest"
  bool is_default = false;       // the user chose no source, so a report judges an op by the one that it was built from

  Strings names() const {
    Strings all;
    for (const Op& op : ops) all.push_back(op.name);
    return all;
  }
};

// The ops that a build is about.
struct Selection {
  std::vector<Op> ops;
  std::map<std::string, std::string> substitutes;  // from the source's op to the bundled one that is built in its place
};

// Does as `run` does, for a command that is the target's Python, one of our scripts and its arguments.
using ScriptRunner = std::function<Outcome(const Command&)>;

enum class Writing { none, to_prefix };

struct SourceContext {
  const Machine& machine;
  const Targets& targets;
  const Prefix& prefix;     // a source may keep notes there that save it time
  Writing writing;          // whether it may add to those
  Strings needed;           // the ops that the user named; if a note says that one cannot be built, ask again
  ScriptRunner run_script;  // for a Python script that imports torch
};

class Source {
 public:
  virtual ~Source() = default;

  // The op's name in the prefix, given the name that the user typed.
  virtual std::string full_name(const std::string& name) const { return name; }

  // What `read` will return, or null if that depends on the machine.
  virtual const Catalog* known_ops() const { return nullptr; }

  // False if `read` will return no op with CUDA code, which saves a slow probe.
  virtual bool may_use_cuda() const { return true; }

  // The machine as the jobs that use these ops will see it.
  virtual Host host(const Machine& machine) const { return host_of(machine, machine.driver); }

  // An op that cannot be built is returned too, with its `obstacle`.
  virtual Catalog read(const SourceContext& context) const = 0;

  // What the user should know about the way in which its ops were planned.
  virtual std::vector<Problem> warnings(const Plan& /*plan*/) const { return {}; }

  // `made` names the selected ops that are now in the prefix.
  virtual void record_selection(const Selection& /*selection*/, const Strings& /*made*/, const Machine& /*machine*/,
                                const Prefix& /*prefix*/) const {}
};

// A source whose ops are the same on every machine.
class FixedSource : public Source {
 public:
  explicit FixedSource(Catalog catalog) : catalog_(std::move(catalog)) {}

  const Catalog* known_ops() const override { return &catalog_; }
  Catalog read(const SourceContext& /*context*/) const override { return catalog_; }

 private:
  Catalog catalog_;
};

}  // namespace opsbuild
