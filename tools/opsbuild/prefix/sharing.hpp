// Takes the builder's folders and flags out of a build, so that it can be given to others.
#pragma once

#include "prefix/inputs.hpp"
#include "prefix/prefix.hpp"

namespace opsbuild {

// What is known of the code in a library.
struct CompiledCode {
  Snapshot own;  // by their absolute paths, as is `system`
  Snapshot system;
  Strings flags;
  bool is_call = false;                    // then __FILE__ must mean what it does where torch compiles it
  std::set<std::string> other_paths = {};  // that __FILE__ gives for its own files
};

// assert, TORCH_CHECK and the like put the path of their file into a library. This overwrites the folders in those
// paths with dots. A path stays if the code may open it: if the code has the file's name in a string or, in a call,
// uses __FILE__ for more than a message.
std::string without_source_folders(std::string library, const CompiledCode& code);

struct SharedBuild {
  Record record;
  std::map<std::string, std::string> replaced = {};  // files of its folder, by name
};

// Older releases stored paths and flags as they were. Such a build gets new files, and keeps its name, by which
// other records know it. Any other is returned as it is.
SharedBuild fit_to_share(const Record& record, const Prefix& prefix);

}  // namespace opsbuild
