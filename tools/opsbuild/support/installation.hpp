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

// tools/front/front.cpp, by a path that LD_PRELOAD can hold, or else empty. That may be a link in `folder`.
inline std::string front_library(const fs::path& folder) {
  const auto can_be_listed = [](const fs::path& path) {
    return path.native().find_first_of(" :") == std::string::npos;
  };
  const fs::path library = own_file("libopsbuild_front.so");
  if (can_be_listed(library)) return library;
  replace_link(folder / "front.so", library);
  return can_be_listed(folder) ? folder / "front.so" : "";
}

}  // namespace opsbuild
