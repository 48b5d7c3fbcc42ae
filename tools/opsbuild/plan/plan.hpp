// Decides which ops can be built, and writes the commands that build them. Nothing here reads a file or runs a program.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/commands.hpp"
#include "model/machine.hpp"
#include "model/op.hpp"
#include "model/served_gpus.hpp"
#include "model/targets.hpp"
#include "support/plain_paths.hpp"

namespace opsbuild {

// All that planning depends on, besides the ops.
struct PlanContext {
  const Machine& machine;
  const Targets& targets;
  const Libraries& libraries;
  Strings launcher = {};  // --launcher
};

struct OpPlan : Commands {
  Op op;
  Abi abi = Abi::stable;  // the op's, or its fallback

  // Why nothing is built, or why the optional CUDA backend is not.
  std::optional<Problem> skip;
  std::optional<Problem> cuda_skip;
  bool applies = true;      // false for an op that requires CUDA where none is wanted
  bool loses_cuda = false;  // the skip costs it CUDA code that its user has every reason to expect

  Archs archs;         // its targets; empty when no CUDA code is built
  ServedGpus served;   // as far as its commands tell; the record is made from the finished library
  Archs required;      // the GPUs of --arch that it is to serve, or else its build fails
  Strings cpu_flags;   // the flags that decide which instructions it may use
  std::string recipe;  // a hash of all of this, and of the compilers and torch

  // Where sources are joined: the same op with each compiled by itself, in case they clash.
  std::shared_ptr<const OpPlan> compiled_separately;

  // The op's own, with those of its `cuda` or its `no_cuda` table.
  Settings settings() const { return archs.empty() ? settings_without_cuda(op) : settings_with_cuda(op); }
  Project project() const { return archs.empty() ? project_without_cuda(op) : project_with_cuda(op); }
};

struct Plan {
  std::vector<OpPlan> ops;
  // What the commands expect to find in their folder.
  PlainPaths links;
  std::map<std::string, std::string> files;

  std::string note;  // on the GPU architectures
  std::vector<Problem> warnings;

  void place_files_in(const fs::path& folder) const {
    links.create_in(folder);
    for (const auto& [name, content] : files) replace_file(folder / name, content);
  }
};

// Decides whether the op can be built, with which ABI and for which GPUs. It leaves the commands empty.
OpPlan assess(const Op& op, const PlanContext& context);

Plan make_plan(const std::vector<Op>& ops, const PlanContext& context);

}  // namespace opsbuild
