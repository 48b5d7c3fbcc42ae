// Everything that changes a prefix's ops.
//
// To publish, the build's folder is renamed in first and its record second. Readers start from the record, so they
// see the old build or the new one, never a part of either, and need no lock. A crash between the two renames leaves
// only an unreferenced folder, which `prune` removes.
//
// A job may still have a replaced build open, so `prune` waits. It counts from when the build was retired: by being
// replaced or withdrawn, or else by `prune` first seeing it unused.
#pragma once

#include <chrono>
#include <string>

#include "prefix/prefix.hpp"

namespace opsbuild {

FileLock lock_for_change(const Prefix& prefix);

// A program that writes to the file by mistake, or to a link to it, would crash the jobs that have it mapped.
void forbid_writing(const fs::path& file);

// Now, or else later than `newest_ns` if another machine's clock ran ahead.
int64_t publication_time(int64_t newest_ns);

// Throws, with the fix, unless builds can be written to the prefix and loaded from it. Marks it as a prefix.
void require_usable(const Prefix& prefix);

// Moves `record` and its build from `staged`, a prefix under `prefix.staging()`. A new build gets its time of
// publication here. One from another prefix keeps its own, or old code would pass for the newest.
void publish(const Prefix& staged, Record record, const Prefix& prefix);

// For a build that is already in place: makes it the op's newest, and finishes what a killed publisher left undone.
void refresh_record(Record record, const Strings& outdates, const Prefix& prefix);

// Finishes what a killed publisher left undone, and changes no record.
void finish_publishing(const std::string& op, const Prefix& prefix);

// The log has the commands, so it goes into the user's own `build_dir`. Returns its path, or an empty one when it
// cannot be kept.
fs::path record_failure(const std::string& op, const Problem& problem, const std::string& log, const Prefix& prefix,
                        const fs::path& build_dir);

// The same for an op that the machine cannot build. It has no log.
void record_skip(const std::string& op, const Problem& problem, const Prefix& prefix);

// DeepSpeed gets the substitute in place of `op` from now on; with none, it gets its own again.
void set_substitute(const std::string& op, const std::optional<Substitute>& substitute, const Prefix& prefix);

// Removes the op's records and its substitute. Its builds stay until `prune`, for the jobs that have them open.
void withdraw(const std::string& op, const Prefix& prefix);

struct Pruned {
  Strings builds;
  uint64_t size_bytes = 0;
  Strings spared = {};          // they are old enough, but a job may have them open,
  std::string why_shared = {};  // and on another machine if this is set
};
enum class Jobs { may_be_running, have_ended };
enum class Effect { pretend, apply };

// Deletes the builds that have been retired for `age`, and what killed builders left behind.
Pruned prune(const Prefix& prefix, std::chrono::seconds age, Jobs jobs, Effect effect);

}  // namespace opsbuild
