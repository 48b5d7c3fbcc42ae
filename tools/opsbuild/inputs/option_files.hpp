// Opens the files of options that a command names, and those that they name in turn.
#pragma once

#include "support/files.hpp"

namespace opsbuild {

struct ExpandedCommand {
  Strings words;        // the same command, with the content of each `@FILE` and `--options-file FILE` in its place
  Strings inner_words;  // the content of those that are meant for another tool, as in `-Wl,@FILE`
  Paths files;
};

// `folder` is where the command runs.
ExpandedCommand expand_option_files(const Strings& argv, const fs::path& folder);

// The command without the flags that would leave some headers out of its dependency file, as -MMD does.
Strings with_whole_depfile(const Strings& argv, const fs::path& folder);

}  // namespace opsbuild
