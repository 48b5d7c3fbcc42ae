// Decides which ops can be built, and writes the commands that build them. Nothing here reads a file or runs a program.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/machine.hpp"
#include "model/op.hpp"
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

// Commands run in a private folder, and name their outputs relative to it.
enum class Language { cxx, c, assembly, cuda };

struct Compile {
  std::string source;
  std::string object;  // named by a hash of the command and the compiler, so equal compiles are one
  Strings argv;
  Strings portable;  // what is run: the same, with the sources and the environment reached through links
  Strings launcher;
  size_t flag_count = 0;   // the words of `portable` before those that name the source and the outputs
  bool is_joined = false;  // it compiles several sources as one file, and `source` is the first
  Language language = Language::cxx;
};

struct OpPlan {
  Op op;
  Abi abi = Abi::stable;  // the op's, or its fallback

  // Why nothing is built, or why the optional CUDA backend is not.
  std::optional<Problem> skip;
  std::optional<Problem> cuda_skip;
  bool applies = true;      // false for an op that requires CUDA where none is wanted
  bool loses_cuda = false;  // the skip costs it CUDA code that its user has every reason to expect

  Archs archs;  // empty when no CUDA code is built
  std::vector<Compile> compiles;
  std::string device_object;  // what `device_link` makes of the objects; both are empty if there is no such step
  Strings device_link;
  std::string library;  // it and `link` are empty for `Product::objects`
  Strings link;
  // For `Product::objects`: the folders that the commands reach through links, by the names of those.
  std::map<std::string, fs::path> movable_folders;
  Strings cpu_flags;   // the flags that decide which instructions it may use
  std::string recipe;  // a hash of all of this, and of the compilers and torch

  // Where sources are joined: the same op with each compiled by itself, in case they clash.
  std::shared_ptr<const OpPlan> compiled_separately;

  // The op's own, with those of its `cuda` or its `no_cuda` table.
  Settings settings() const { return archs.empty() ? settings_without_cuda(op) : settings_with_cuda(op); }
  Project project() const { return archs.empty() ? project_without_cuda(op) : project_with_cuda(op); }
  bool has_gpu_code() const {
    return std::ranges::any_of(compiles, [](const Compile& compile) { return is_cuda_source(compile.source); });
  }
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
