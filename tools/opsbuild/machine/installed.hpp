// Looks through what is installed for a header or a library that a build has not found.
#pragma once

#include <functional>

#include "model/machine.hpp"
#include "support/clock.hpp"

namespace opsbuild {

// Calls `visit` for each file below `root`, apart from hidden folders, and stops early in a huge tree.
void for_each_file(const fs::path& root, Deadline deadline, const std::function<void(const fs::path&)>& visit);

// The files whose path ends in `header`, in any letter case. The search goes from the `project` to the Python
// environment and then the system, and ends with the first of those that has any.
Paths find_installed_header(const std::string& header, const fs::path& project, const Machine& machine,
                            Deadline deadline);

// The usual places of libraries, the nearest first. `project` may be empty. No tree is walked, so this is quick.
Paths installed_library_folders(const fs::path& project, const Platform& platform, const Toolkit& toolkit);

}  // namespace opsbuild
