// What a new build needs so as to be published without the builder's folders.
#pragma once

#include "build/candidate.hpp"

namespace opsbuild {

// The candidate's library, after `without_source_folders`.
std::string without_folders(const std::string& library, const Candidate& candidate);

// `remember_unlisted_names`, for the folders of all its inputs.
void remember_unlisted_folders(const Candidate& candidate);

}  // namespace opsbuild
