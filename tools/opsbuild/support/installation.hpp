// Where the running command's own files are. Every way of installing puts bin/ and share/opsbuild/ side by side.
#pragma once

#include "support/error.hpp"
#include "support/files.hpp"

namespace opsbuild {

inline fs::path own_program() {
  static const fs::path program = fs::read_symlink("/proc/self/exe");
  return program;
}

inline fs::path own_files() {
  return own_program().parent_path().parent_path() / "share/opsbuild";
}

inline fs::path own_file(const fs::path& name) {
  const fs::path file = own_files() / name;
  if (!is_file(file)) {
    throw Error({"this installation of opsbuild lacks " + file.string(),
                 "install it again; the command cannot be copied away from its share/opsbuild folder"});
  }
  return resolved(file);
}

}  // namespace opsbuild
