// Which of an op's records fits a machine, and why the others do not.
//
// _runtime/fit.py is the same rule for the loader, word for word. tests/data/twins/fit.json holds both to it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/machine.hpp"
#include "prefix/record.hpp"

namespace opsbuild {

// The facts about a machine that decide whether a build fits it. The loader collects the same from inside a job.
struct Host {
  std::string family;
  Strings cpu_features;
  std::string glibc;
  std::string glibcxx;
  std::string torch;  // empty with no torch
  std::string torch_build;
  std::string torch_cuda;
  std::string python;
  std::string driver_cuda;
  std::vector<int> gpus;         // capabilities, as Arch::number
  std::string deepspeed = {};    // empty with no DeepSpeed
  std::string accelerator = {};  // DeepSpeed's; empty where any will do
  std::string abiflags = {};
  SymbolVersions versions = {};  // of the libraries that torch loads
  Strings torch_archs = {};      // the GPUs that torch itself has code for
};

Host host_of(const Platform& platform, const Driver& driver);

// The host's GPUs, less any that `is_usable_gpu` rules out.
std::vector<int> usable_gpus(const Host& host);

// `rebuild` is the command that builds the op again, for the fix.
std::optional<Problem> misfit(const Needs& needs, const Host& host, const std::string& rebuild);

// The part of that rule which looks at symbol versions. A library that `defined` lacks is left to the dynamic loader.
std::optional<Problem> version_misfit(const SymbolVersions& needed, const SymbolVersions& defined,
                                      const std::string& rebuild);

// The part of that rule which looks at the driver and the GPUs.
std::optional<Problem> gpu_misfit(const Needs& needs, const Host& host, const std::string& rebuild);

// The part of that rule which holds for a substitute too.
std::optional<Problem> deepspeed_misfit(const Needs& needs, const Host& host, const std::string& rebuild);

// A record and no problem: it fits. Both: it has no CUDA code where a GPU could be used, and loads for CPU tensors.
struct Choice {
  std::optional<Record> record;
  std::optional<Problem> problem;
};

// CUDA beats CPU-only, machine code beats PTX, then the newest wins. `records` is not empty, and the newest is first.
// One that is marked as outdated is never chosen.
Choice choose_record(const std::vector<Record>& records, const Host& host, const std::string& rebuild);

}  // namespace opsbuild
