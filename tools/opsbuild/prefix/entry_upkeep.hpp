// Everything that changes a prefix's entries. As for ops, nothing that a job may have mapped is written to.
#pragma once

#include "prefix/entry.hpp"
#include "prefix/merge.hpp"

namespace opsbuild {

// Copies the files that `record` names from `files`, and fills in their checksums. Returns false if the prefix has
// those already. `key` is a folder's name.
bool publish_entry(const std::string& group, const std::string& key, EntryRecord record, const fs::path& files,
                   const Prefix& prefix);

// Adds the current entries of `sources`. They keep their times, so of two for the same machines the newer is served.
void merge_entries(const std::vector<Prefix>& sources, const Prefix& prefix, Effect effect, Merged& merged);

// Their files stay until `prune`, for the jobs that have them open.
void withdraw_group(const std::string& group, const Prefix& prefix);

// Deletes the entries that have been replaced or withdrawn for `age`. It cannot tell which keys jobs still ask for.
void prune_entries(const Prefix& prefix, std::chrono::seconds age, Jobs jobs, Effect effect, Pruned& pruned);

}  // namespace opsbuild
