// Keeps the compilers of a build within the cores and the memory, whichever process starts them.
//
// Each one that runs has a file in a shared folder, with the memory that it uses and expects to use. The next starts
// when there is room for it. Only one process at a time waits for that, so a large compile is not starved by small
// ones. The file of a process that has died does not count.
#pragma once

#include "support/files.hpp"

namespace opsbuild {

struct Room {
  std::string folder;
  int jobs = 1;
  uint64_t memory_bytes = 0;
};

// What one of a step's compilers is expected to take.
struct Need {
  uint64_t bytes = 0;
  // With a kind, `bytes` is only a guess. It gives way to what other steps of that kind have been seen to take.
  std::string kind = {};
  int compilers = 1;
};

class CompilerTurn {
 public:
  // Waits for room. A step that would not fit at all runs alone.
  CompilerTurn(Room room, Need need);
  CompilerTurn(const CompilerTurn&) = delete;
  CompilerTurn& operator=(const CompilerTurn&) = delete;
  ~CompilerTurn();

  enum class Crowding { none, with_earlier_steps, by_itself };
  // Tells the others what the step uses now. Returns whether that is more than the room holds.
  Crowding report(uint64_t used_bytes);

  // Tells later steps of its kind what it took in the end.
  void finish(uint64_t peak_bytes) const;

 private:
  struct Holder {
    std::string name;
    uint64_t claimed_bytes = 0;
    uint64_t used_bytes = 0;
    uint64_t peak_bytes_each = 0;
    std::string kind = {};
  };

  std::vector<Holder> others() const;
  uint64_t expected_bytes(const std::vector<Holder>& holders) const;
  void write(uint64_t claimed_bytes, uint64_t used_bytes) const;

  Room room_;
  Need need_;
  std::string name_;  // sorts by the time at which the turn began
  uint64_t peak_bytes_ = 0;
};

}  // namespace opsbuild
