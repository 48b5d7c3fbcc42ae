// Runs one compile in its turn, and measures it.
//
// A guess at a compiler's memory can be too low. So when the compilers together outgrow the room, those that started
// last are stopped, and wait for another turn. That happens before the system would kill a process of its own choice.
#pragma once

#include "compile/turns.hpp"

namespace opsbuild {

struct Cost {
  uint64_t peak_bytes = 0;  // for each compiler that ran at once
  double seconds = 0;
  int lowered_threads = 0;  // what nvcc's --threads was lowered to, if it was
};

struct Watch {
  Room room;
  Need need;
  uint64_t least_bytes = 0;  // a launcher may run the compiler where it cannot be seen
  std::string cost_file;
};

// The words to put before the compile's own.
Strings watch_words(const Watch& watch);

// What was measured, unless the compile has failed.
std::optional<Cost> read_cost(const fs::path& file);

// `opsbuild __watch SETTINGS WORDS...`
int watch_compile(const Strings& arguments);

}  // namespace opsbuild
