// Whether deleting a build could harm a job. Jobs take no lock and write nothing, so only the kernel can tell.
//
// On a local disk, a process keeps a deleted file for as long as it has it mapped. A file server knows nothing of what
// other machines have mapped, and their jobs crash at the next page that they read.
#pragma once

#include <string>

#include "support/files.hpp"

namespace opsbuild {

// Why other machines may be using the folder, as a clause; empty if none can. `system` is "/", except in tests.
std::string why_shared(const fs::path& folder, const fs::path& system = "/");

// Whether a process of this machine has a file in the folder open or mapped. Only the files' owner can find that out.
bool is_open_here(const fs::path& folder);

}  // namespace opsbuild
