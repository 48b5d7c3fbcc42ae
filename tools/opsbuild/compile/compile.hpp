// The one road from a compiler's command to an object, whoever has written the command.
#pragma once

#include "compile/workplace.hpp"
#include "model/commands.hpp"

namespace opsbuild {

enum class Reuse {
  kept_objects,
  none,            // compiler caches are told to compile, too
  not_even_tools,  // nor are a launcher or lean headers used
};

// Leaves each object in the work folder, and how it was made or why it was not in `place.made`.
//
// An object whose inputs are unchanged is taken from the build folder. The others are compiled as far in parallel as
// the memory allows. A failure counts only once it has also happened alone if memory ran out, with torch's full
// headers, without any launcher, and with torch's C++ standard if the file's own is too old. Equal compiles run once.
//
// Cores that the last compiles leave free may run `links`. Those that `place.made` then lacks are still to run.
void make_objects(const std::vector<const Compile*>& compiles, Reuse reuse, Workplace& place,
                  const std::vector<Step>& links = {});

// Says that a launcher has spoilt a step which then passed without it.
void warn_of_launcher(const std::string& output);

}  // namespace opsbuild
