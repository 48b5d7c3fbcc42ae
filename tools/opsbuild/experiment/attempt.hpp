// The failed steps in a form that can be changed, and one change to them.
#pragma once

#include "invocation/invocation.hpp"
#include "model/failed_work.hpp"

namespace opsbuild {

// It is made in a copy of the file.
struct Edit {
  fs::path file;
  std::string old_text;
  std::string new_text;
};

struct Attempt {
  std::vector<Invocation> compiles;
  Invocation link;
  Environment environment = {};
  std::vector<Edit> edits = {};
  Strings preloads = {};
  bool links_again = false;  // even if nothing in the link has changed

  bool has_link() const { return !link.arguments().empty(); }
};

// The steps as they were.
Attempt attempt_at(const FailedWork& work);

struct Change {
  std::function<void(Attempt&)> apply;
  Fix fix;                 // what the user must do to have the same
  std::string cause = {};  // what it shows if it cures the failure, unless the fix says all
  Kind kind = Kind::other;
  bool is_removal = false;
  bool is_workaround = false;  // it may hide the fault, and not mend it
};

using Changes = std::vector<Change>;

enum class Tool { cxx, nvcc, linker };

inline Tool tool_of(const Invocation& compile) {
  return compile.dialect() == Dialect::nvcc ? Tool::nvcc : Tool::cxx;
}

fs::path source_of(const Invocation& compile);
Invocation compiling_as_c(const Invocation& compile);

// Removes the last occurrence, since an earlier one is opsbuild's own. Returns whether there was one.
bool remove_argument(Invocation& command, const Argument& argument);

void replace_value(Invocation& command, Roles roles, const std::string& from, const std::string& to);

// Adds the flags to each command of that tool.
void add_flags(Attempt& attempt, Tool tool, const Strings& flags);

}  // namespace opsbuild
