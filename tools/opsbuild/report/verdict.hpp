// One row for each op: what the prefix holds for it, and whether that loads here.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sources/source.hpp"

namespace opsbuild {

enum class Status { missing, failed, mismatch, damaged, stale, ready };

std::string status_name(Status status);

struct Row {
  std::string name;
  Status status = Status::missing;
  std::optional<Op> op;          // as its source defines it today, if that is here
  std::optional<Record> record;  // the one that a load would take, else the newest
  std::string substitute;        // the bundled op that DeepSpeed gets for it, and that the rest describes
  fs::path library;              // empty unless a load would open one
  std::optional<Problem> problem;
  std::optional<Problem> stale_variant;  // set if any variant is stale, also one that is for other machines
  bool is_stale_here = false;            // the stale variant is the one that a load would take
  std::optional<Problem> orphan;         // the manifest that it was built from no longer has it
  std::optional<Failure> last_failure;
  bool compatible = false;
  bool applies = true;
  bool is_unrequested = false;      // a bundled op that nobody has named or tried to build
  std::optional<Problem> obstacle;  // why it is not compatible

  // A dispensable op that was built for other machines. That is a fault only to someone who names the op.
  bool is_done_without() const { return status == Status::mismatch && record && record->is_dispensable; }
};

// The ops that get a row.
struct Listing {
  Strings names;
  std::vector<Op> ops;  // of those whose definition can still be read
  Strings orphans = {};
};

// The catalog's ops, and then those that only the prefix has. An op that is built only if it is named is listed if it
// is among `named`, or has been built.
Listing list_ops(const Catalog& catalog, const Prefix& prefix, const Platform& platform, const Strings& named = {});

// Fills in everything but `compatible`, `applies` and `obstacle`, which need the toolchain.
std::vector<Row> judge(const Listing& listing, const NamedPrefix& where, const Platform& platform, const Host& host);

// Fills in those three. `ops` are the listing's.
void add_compatibility(std::vector<Row>& rows, const std::vector<Op>& ops, const PlanContext& context);

}  // namespace opsbuild
