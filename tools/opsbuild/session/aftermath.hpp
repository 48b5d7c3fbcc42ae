// Judges what a command has left behind: the packages that it installed, and the torch of each extension that it built.
//
// A setup.py may fetch a ready wheel for another torch, and a package's own requirements can make pip replace torch.
// An installer that opsbuild cannot lend torch to, such as Poetry, builds against one of its own and then deletes it.
// Installed packages are judged as `doctor` does it. Only the session's events tell of a build that was not installed.
#pragma once

#include "packages/installed.hpp"
#include "session/session.hpp"

namespace opsbuild {

// For each installed package's folder of metadata, a text that changes even if the same wheel is installed again.
using InstallMarks = std::map<fs::path, std::string>;
InstallMarks read_install_marks(const Python& python);

// `before` is from before the command. What is wrong is added to the tally. `options` is that of `judge_packages`.
void judge_aftermath(const Session& session, const InstallMarks& before, const std::string& options, Tally& tally);

}  // namespace opsbuild
