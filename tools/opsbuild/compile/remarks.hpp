// What compilers printed for the objects in the build folder, so that it can be shown when they are not compiled again.
#pragma once

#include "model/commands.hpp"
#include "support/snapshot.hpp"

namespace opsbuild {

class Remarks {
 public:
  Remarks(const fs::path& build_dir, FileHashes& hashes) : folder_(build_dir / "objects"), hashes_(hashes) {}

  // `own` are the project's own files that the compile has read.
  void keep(const std::string& object, const std::string& output, const Snapshot& own) const;

  std::string output_of(const Commands& commands) const;

  // Whether each CUDA file has what ptxas said of it.
  bool has_kernel_usage(const Commands& commands) const;

  struct Kept {
    std::string output;
    Snapshot own;
  };
  // Empty unless it is of the files as they are now.
  Kept read(const std::string& object) const;

 private:
  fs::path folder_;
  FileHashes& hashes_;
};

}  // namespace opsbuild
