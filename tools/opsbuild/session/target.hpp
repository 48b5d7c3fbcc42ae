// Which Python, and so which torch, a command builds for.
#pragma once

#include "machine/platform.hpp"

namespace opsbuild {

// That of `choice` if it names one. Else the one that an installer is going to install for, even if it has no torch,
// since another's torch would be the wrong one. Else the first with torch of the command's own and the active one.
Platform platform_of_command(const Strings& command, const TorchChoice& choice);

// For a command of pip or uv: the folder that it installs into, and whether it has --find-links.
fs::path installed_into(const Strings& command, const Python& python);
bool has_find_links(const Strings& command);

}  // namespace opsbuild
