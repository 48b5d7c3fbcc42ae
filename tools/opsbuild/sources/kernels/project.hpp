// A kernel-builder project, as its build.toml of edition 3 to 6 describes it. Only its CPU and CUDA parts are kept.
#pragma once

#include <map>

#include "model/op.hpp"

namespace opsbuild {

// How the names of such a project's ops begin. No manifest's op can have such a name.
inline constexpr std::string_view kKernelOps = "kernels.";

// A [kernel.NAME] table, or [torch]. Paths are absolute.
struct KernelPart {
  std::string backend;  // empty for [torch], which is part of every backend's library
  Group group;
  Strings headers;  // its `src` lists them too
  Strings cutlass;  // the releases that it depends on, as "3.9"
  std::string min_cuda;
};

struct KernelProject {
  fs::path file;
  std::string text;
  std::string name;
  int64_t version = 0;
  std::string license;
  Strings backends;
  Strings rust_backends;  // those that have a kernel in Rust
  std::string min_torch, max_torch, min_cuda, max_cuda;
  std::map<std::string, std::string> stable_abi;      // by backend: the oldest torch
  std::map<std::string, Strings> python_depends;      // by backend
  std::map<std::string, std::string> kernel_depends;  // by backend, as JSON
  std::vector<KernelPart> parts;
  Paths package_files;  // in `package_folder`

  std::string python_name() const { return replace_all(name, "-", "_"); }
  fs::path package_folder() const { return file.parent_path() / "torch-ext" / python_name(); }
};

// Every fault is an Error with exit status 2 that gives the file, the line and the fix.
KernelProject read_kernel_project(const fs::path& file);

}  // namespace opsbuild
