// The files and folders that an Invocation names. A relative path is meant from `folder`, where the command runs.
#pragma once

#include "invocation/invocation.hpp"
#include "support/files.hpp"

namespace opsbuild {

// Whether the value is a path: that of a folder, which need not exist, or of a file that does.
bool names_a_path(const Option& option, const fs::path& folder);

// The same command for any other folder. What files of options hold stays as it is.
Invocation with_absolute_paths(const Invocation& invocation, const fs::path& folder);

struct Expanded {
  Invocation invocation;  // with the content of each file of options in that file's place
  Paths files;
};

// Opens the files of options, and those that they name in turn. One that cannot be read stays as it is.
Expanded expand_option_files(const Invocation& invocation, const fs::path& folder);

// Without those options, also where a file of options holds them.
Invocation without_anywhere(const Invocation& invocation, Roles roles, const fs::path& folder);

}  // namespace opsbuild
