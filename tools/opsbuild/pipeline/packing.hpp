// Writes published builds as a package for other machines.
#pragma once

#include "report/groups.hpp"
#include "support/json.hpp"

namespace opsbuild {

using PackedRecords = std::map<std::string, Record>;  // by their files

// Every variant goes in, also one that does not fit here.
PackedRecords records_to_pack(const Row& row, const NamedPrefix& where, const Platform& platform);
// Throws if one of them is damaged.
Entries entries_to_pack(const GroupRow& group, const NamedPrefix& where);

// Each returns the answer of its script in _scripts/.
Json write_kernels(const PackedRecords& records, const fs::path& folder, const Prefix& prefix, const Python& python);
Json write_wheel(const PackedRecords& records, const Entries& entries, const Strings& substitutes,
                 const fs::path& folder, const Prefix& prefix, const Python& python);

}  // namespace opsbuild
