// Copies of a tree of sources in which some files can be edited. Whatever is not edited is a link into the tree.
#pragma once

#include "support/files.hpp"

namespace opsbuild {

// Makes `copy / file` a file of its own. All else under `copy` stays a link into `root`.
void make_private(const fs::path& root, const fs::path& copy, const fs::path& file);

// Makes `copy / folder` and the folders below it real ones, so that an include with ".." stays in the copy. Hidden
// folders and Python's environments stay links. A second call adds what is new.
void make_private_folders(const fs::path& root, const fs::path& copy, const fs::path& folder);

}  // namespace opsbuild
