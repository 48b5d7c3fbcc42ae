// Which files opsbuild wrote. It replaces and deletes no others.
//
// Each file is judged by its own name and content, and not by the folder that it lies in: `--prefix` may have named a
// folder that holds a user's files too, and the oldest prefixes have no mark.
#pragma once

#include "prefix/prefix.hpp"

namespace opsbuild {

inline constexpr std::string_view kLogHeading = "# The log of a build by opsbuild\n";

// Also true of a damaged record, and of one from a later release.
bool is_our_record(const fs::path& file);
bool is_our_build(const fs::path& folder);

// These are also true where nothing, or an empty file, would be lost.
bool may_replace_report(const fs::path& file);
bool may_replace_note(const fs::path& file);  // in failures/, substitutes/ or harvests/
bool may_replace_link(const fs::path& link);  // in lib/
bool may_replace_log(const std::string& op, const Prefix& prefix);

// It has the mark, or something else that only a prefix has.
bool is_prefix(const Prefix& prefix);

// Throws a usage error if the folder is no prefix, and has files where a prefix keeps its own.
void refuse_users_folder(const Prefix& prefix);

}  // namespace opsbuild
