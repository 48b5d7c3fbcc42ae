// The object files that earlier builds left in the build folder, each with the hash of everything it was made from.
//
// ninja would keep them by their times, which `cp -p`, tar and CI caches fool. And a compiler that outlives a killed
// build would write into the next one. So ninja always runs in a new folder, and is given only objects whose inputs
// still have the same content. Each object's own hash is checked too, so no crash or race can spoil this store.
#pragma once

#include <optional>
#include <string>

#include "compile/standard.hpp"
#include "inputs/observer.hpp"
#include "model/commands.hpp"

namespace opsbuild {

struct KeptObject {
  std::string hash;
  StepInputs inputs;
  StandardRepairs repairs = {};
  Strings listing = {};
  bool is_lean = false;
  std::string setting = {};
};

class ObjectStore {
 public:
  // Objects serve any torch and Python under which their inputs are the same. Where they are not, each keeps its own.
  ObjectStore(fs::path folder, FileHashes& hashes, const Machine& machine);

  // Puts the object into `work`, if its inputs are unchanged.
  std::optional<KeptObject> take(const Compile& compile, const fs::path& work);
  // The same question, with nothing written.
  bool has(const Compile& compile) { return find(compile).has_value(); }
  // It fills in the hash.
  void keep(const Compile& compile, KeptObject kept, const fs::path& work);

  // Whether a file has appeared, or gone, where the kept object's compiler only looked. A compiler cache misses that.
  bool has_other_surroundings(const Compile& compile);

 private:
  fs::path file_of(const Compile& compile) const;
  fs::path set_aside(const fs::path& file, const std::string& setting) const;
  static std::optional<KeptObject> read(const Compile& compile, const fs::path& file);
  std::optional<std::pair<fs::path, KeptObject>> find(const Compile& compile);

  fs::path folder_;
  FileHashes& hashes_;
  std::string setting_;  // stands for the torch and the Python
};

}  // namespace opsbuild
