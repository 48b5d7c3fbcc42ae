// One row for each op: what the prefix holds for it, and whether that loads here.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/plan.hpp"
#include "prefix/prefix.hpp"

namespace opsbuild {

enum class Status { missing, failed, mismatch, damaged, stale, ready };

std::string status_name(Status status);

struct Row {
  std::string name;
  Status status = Status::missing;
  std::optional<Op> op;          // its manifest entry, if that is here
  std::optional<Record> record;  // the one that a load would take, else the newest
  std::string substitute;        // the bundled op that DeepSpeed gets for it, and that the rest describes
  fs::path library;              // empty unless a load would open one
  std::optional<Problem> problem;
  std::optional<Problem> stale_variant;  // set if any variant is stale, also one that is for other machines
  bool is_stale_here = false;            // the one that a load would take is
  std::optional<Problem> orphan;         // the manifest that it was built from no longer has it
  std::optional<Failure> last_failure;
  bool compatible = false;
  bool applies = true;
  std::optional<Problem> obstacle;  // why it is not compatible
};

// A prefix, and the options that make a pasted command mean the same prefix and target.
struct Site {
  Prefix prefix;
  std::string options;
};

// The manifest's ops, then those that only the prefix has, each with its entry where that can still be read.
// A default manifest gives way to the one that an op was built from; one that the user named does not.
struct Listing {
  Strings names;
  std::vector<Op> ops;
  Strings orphans = {};
};
Listing list_ops(const Manifest& manifest, const Prefix& prefix, const Machine& machine);

// Everything but `compatible`, `applies` and `obstacle`, which need no prefix and come from `add_compatibility`.
std::vector<Row> judge(const Listing& listing, const Site& site, const Machine& machine);
void add_compatibility(std::vector<Row>& rows, const Plan& plan, const Machine& machine);

}  // namespace opsbuild
