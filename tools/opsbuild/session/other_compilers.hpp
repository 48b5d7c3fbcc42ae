// Notices the compilers that a job starts behind opsbuild's back, as DeepGEMM starts nvcc from its C++ code.
//
// The front names those that it stands before. For any other, and for one that is started without our variables, this
// looks at each new process of the machine. A compile that is over between two looks, within about 20 ms, is missed.
#pragma once

#include <sys/types.h>

#include <map>

#include "support/files.hpp"

namespace opsbuild {

// The name of the compiler, if these words compile a file with one; else empty.
std::string compiler_in(const Strings& words);

class CompilerWatch {
 public:
  // Call it often. `root` is the process that all of the command's descend from.
  void look(pid_t root);

  const Strings& names() const { return names_; }

 private:
  void examine(pid_t process, pid_t root);

  double next_look_s_ = 0;
  std::string last_pid_;
  std::map<pid_t, int> looks_left_;  // for each process there is; a new one may not have started its program yet
  Strings names_;
};

}  // namespace opsbuild
