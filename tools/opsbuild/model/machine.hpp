// What the probes found. Plain values: planning and judging read these and touch nothing else.
//
// A part that could not be probed, or cannot be used, has a `problem`, and keeps whatever was learned about it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "invocation/invocation.hpp"
#include "model/arch.hpp"
#include "model/failed_work.hpp"
#include "support/elf.hpp"
#include "support/error.hpp"
#include "support/files.hpp"

namespace opsbuild {

struct Python {
  fs::path executable;  // empty with --torch
  std::string version;
  std::string abiflags;       // "t" for a free-threaded Python
  fs::path environment;       // sys.prefix
  fs::path base_environment;  // sys.base_prefix
  fs::path site_packages;
  Paths search_path;
  fs::path include_dir;
  bool has_headers = false;
  fs::path loader;  // what `import opsbuild` finds there, if anything
  std::optional<Problem> problem;
};

struct Torch {
  std::string version;
  std::string build_id;  // of libtorch_cpu.so: PyPI's and conda-forge's 2.10.0 are not the same build
  std::string cuda;      // empty for a CPU-only torch
  std::string hip;
  bool cxx11_abi = true;
  fs::path root;
  Paths include_dirs;
  Paths library_dirs;
  Paths nvidia_dirs;  // NVIDIA's wheels beside it, each with include/ and lib/
  Archs archs;
  Strings pybind_defines;
  int lowest_standard = 14;  // below this C++ standard, its headers stop with #error
  std::optional<Problem> problem;

  // What torch.utils.cpp_extension passes as -std=c++NN.
  int standard() const;
};

struct DeepSpeed {
  fs::path root;  // empty when it is not installed
  std::string version;
  std::string git_hash;
  std::string git_branch;
  std::string wheel_torch;
  std::string wheel_cuda;
  std::string named_accelerator;  // by DS_ACCELERATOR; empty if that is unset, or this release does not read it
  bool falls_back_to_cpu = true;  // older releases take their cuda accelerator even where they see no GPU
};

struct Compiler {
  Strings launcher;  // the words of CXX before the compiler, such as ccache
  fs::path path;
  Strings arguments;          // the words of CXX after it
  Strings cxx_flags;          // CXXFLAGS
  Strings link_flags;         // LDFLAGS
  std::string torchs_choice;  // the file names of the one that torch would take: that of CXX, or else c++
  bool is_clang = false;
  std::string version;
  std::string identity;  // changes with the compiler's bytes and its search path
  bool linker_writes_depfile = true;
  std::optional<Problem> problem;
  std::shared_ptr<const FailedWork> failed_test;  // if that is the problem

  std::string description() const { return (is_clang ? "Clang " : "GCC ") + version; }
};

struct Toolkit {
  fs::path nvcc;
  fs::path home;
  std::string version;
  fs::path host_compiler;
  std::string identity;
  Paths include_dirs;
  Paths library_dirs;
  Paths extra_include_dirs;  // from CUDA_INC_PATH and CUDNN_HOME, as torch adds them
  Paths extra_library_dirs;
  fs::path cudart;
  fs::path device_runtime;        // libcudadevrt.a
  fs::path stray_nvvm;            // libnvvm.so, where NVIDIA's wheels have put it out of the device linker's sight
  bool has_math_headers = false;  // cuBLAS and cuSPARSE, which ATen's CUDA headers include
  bool takes_seed = false;        // nvcc has -frandom-seed
  Archs archs;                    // all that nvcc can compile for, the `a` and `f` forms included
  std::optional<Problem> problem;
  std::string other_fix;                          // names another toolkit, which has passed the test
  std::shared_ptr<const FailedWork> failed_test;  // if that is the problem
};

struct Ninja {
  fs::path path;
  std::optional<Problem> problem;
};

struct Gpu {
  std::string name;
  int capability = 0;  // as Arch::number
};

struct Driver {
  std::string cuda;  // the newest CUDA that it supports; empty with no driver
  std::string library;
  std::vector<Gpu> gpus;
  std::optional<Problem> problem;
};

struct Cpu {
  std::string family;
  std::string model;
  Strings features;  // as /proc/cpuinfo spells them
  int level = 0;     // the N of x86-64-vN; 0 for other families

  std::string level_name() const {
    return level == 0 ? "" : level == 1 ? "x86-64" : "x86-64-v" + std::to_string(level);
  }
};

struct Resources {
  int cores = 1;
  uint64_t memory_bytes = 0;
  uint64_t shared_memory_bytes = 0;
};

// The C and C++ runtimes that the target process loads.
struct Runtimes {
  std::string glibc;
  std::string glibcxx;
  fs::path libstdcxx;
  std::map<std::string, fs::path> libraries;  // all that importing torch loads, by name,
  SymbolVersions versions;                    // and the versions that each defines
};

// The result of looking for a library that an op links with.
struct LinkedLibrary {
  fs::path file;              // empty when there is none
  bool link_by_path = false;  // the linker's own search would miss it
  Paths include_dirs = {};    // its headers, if they lie with it and outside the toolkit
  fs::path elsewhere = {};    // if there is no `file`: a copy that links once its folder is named
  fs::path similar = {};      // or else one of that name without its last part
};

// One of the packages that the manifest key `dependencies` can name. Its headers and libraries are of one release.
struct Package {
  Paths include_dirs;
  Paths libraries;
  Paths device_libraries;  // archives for a device link
  std::optional<Problem> problem;
};
inline constexpr const char* kPackageNames[] = {"cudnn", "cutlass", "nccl", "nvshmem", "python"};

// What ops need from outside their own folders.
struct Libraries {
  std::map<Strings, LinkedLibrary> linked = {};  // by `library_query`
  std::map<std::string, Package> packages = {};
};

// The variables that add flags to a build, such as CXXFLAGS. One that lists folders is given as flags too: CPATH as -I.
using Variables = std::map<std::string, Strings>;

inline Dialect dialect_of_variable(std::string_view name) {
  return name.starts_with("NVCC_") ? Dialect::nvcc : Dialect::cc;
}

// What ops run on. It is probed without starting a compiler or the GPU driver, and every subcommand needs it.
struct Platform {
  Python python;
  Torch torch;
  DeepSpeed deepspeed;
  Runtimes runtimes;
  Cpu cpu;
  Variables variables;
  Resources resources;
};

// The platform, with its GPUs and the tools that build ops. Only a finished probe makes one, so an empty part means
// that the machine lacks it.
struct Machine : Platform {
  bool cuda_wanted = false;  // torch has CUDA and --no-cuda is off; `toolkit` is probed only then
  Driver driver;
  Ninja ninja;
  Compiler compiler;
  Toolkit toolkit;
};

// For work that compiles nothing.
inline Machine without_tools(const Platform& platform) {
  Machine machine;
  static_cast<Platform&>(machine) = platform;
  return machine;
}

// See `is_usable_gpu`.
bool torch_can_use(const Gpu& gpu, const Machine& machine);

// The command that installs these parts of the CUDA toolkit, at the version of torch's own CUDA.
std::string toolkit_install_command(const std::string& parts, const std::string& torch_cuda);

// Whether `-lNAME` names one of the libraries that torch links to every extension. torchvision's is none of them.
bool is_torchs_library(const std::string& name);

// Tells the user that a -std= flag which a project has fixed was not passed.
Problem old_standard_warning(const std::string& flag, const Torch& torch);

// The arguments that make the linker look for `library` as an op with these flags would.
Strings library_query(const std::string& library, const Strings& link_flags);

}  // namespace opsbuild
