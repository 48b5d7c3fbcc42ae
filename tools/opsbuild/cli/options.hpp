// The command line as it was typed, and what the subcommands make of it together with the environment.
#pragma once

#include <optional>
#include <string>

#include "machine/probe.hpp"
#include "report/report.hpp"

namespace opsbuild {

struct Options {
  Strings ops;
  std::string file;  // inspect
  Strings command;   // capture
  Strings sources;   // merge
  std::string manifest;
  std::string from;
  bool substitute = false;
  Target target;
  std::string prefix;
  std::string arch;
  std::string cpu;
  std::string cuda_home;
  bool no_cuda = false;
  std::string jobs;
  std::string launcher;
  std::string build_dir;
  std::string output;
  double older_than_days = 7;
  bool no_check = false;
  bool strict = false;
  bool json = false;
  bool dry_run = false;
  bool verbose = false;
};

// Empty with --from, whose ops are known only once the toolchain is.
Manifest chosen_manifest(const Options& options);

// Its root is empty when none was named and there is no Python to hold the default one.
Site chosen_site(const Options& options, const Machine& machine);
// The same, but throws where there is none.
Site required_site(const Options& options, const Machine& machine);

// The ops that a prefix holds. Throws if it has none, or this user may not look.
Strings required_ops(const Site& site);

// Where the target's loader looks, in order.
Paths searched_prefixes(const Machine& machine);

PlanOptions chosen_plan_options(const Options& options, const Machine& machine);

// 0 to follow the cores and the memory.
int chosen_jobs(const Options& options);

// The names on the command line, each once. Throws for one that is not among `known`, which are those `where`.
Strings named_ops(const Options& options, const Strings& known, const std::string& where);

}  // namespace opsbuild
