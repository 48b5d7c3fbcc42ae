// The contract for a source of ops: a manifest, the calls that `capture` noted, or the installed DeepSpeed.
//
// A source turns its own description of ops into ordinary `Op` values. All that is special about its ops goes into
// their fields (see model/op.hpp), so no later stage asks which source an op came from.
//
// To add a source, make a folder here with a class that implements `read`, and choose it in cli/options.cpp. If its
// builds cannot be traced back through a manifest's path, implement `History` in sources/history.hpp as well.
//
// In one command the pipeline calls a source in this order:
//
//   full_name         for each op that the user has named
//   known_ops         before any probe, so that a wrong name is refused at once
//   host, read        once each, after the machine is probed and the targets are chosen
//   warnings          once the selected ops are planned
//   record_selection  after a build has published them
//
// Only `read` and `record_selection` may run a program or write a file. A fault is thrown as an Error: one with the
// exit status `usage` ends the command, and any other is also shown in the report.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/plan.hpp"
#include "prefix/fit.hpp"
#include "prefix/prefix.hpp"

namespace opsbuild {

// All the ops of a source, in the order in which they are shown. Names are unique, and paths are absolute.
struct Catalog {
  std::vector<Op> ops;
  std::string description = {};  // it follows "there is no op `x` in"
  bool is_default = false;       // the user has not asked for it, so an op that was built from elsewhere comes first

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

enum class Writing { none, to_prefix };

struct SourceContext {
  const Machine& machine;
  const Targets& targets;
  const Prefix& prefix;  // a source may keep notes there that save it time
  Writing writing;       // whether it may add to those
  Strings needed;        // the ops that must be built, so that a note which says that one cannot be is not trusted
};

class Source {
 public:
  virtual ~Source() = default;

  // The op's name in the prefix, given the name that the user typed.
  virtual std::string full_name(const std::string& name) const { return name; }

  // What `read` will return, or null if that depends on the machine.
  virtual const Catalog* known_ops() const { return nullptr; }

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
