// Says whether an installed package can work on a machine, from its files alone.
//
// Each library is judged by the rules of fit that judge an op. A package is broken only by a library that it cannot do
// without; docs/doctor.md says how those are told from alternatives and optional ones.
#pragma once

#include "packages/installed.hpp"
#include "prefix/fit.hpp"

namespace opsbuild {

enum class Health { ready, mismatch, damaged };

std::string health_name(Health health);

// What mends a package.
enum class Remedy {
  none,
  rebuild,          // it, or another release of it, must be built for this torch, Python, system or GPU
  reinstall,        // its files are damaged
  change_the_rest,  // building it again would not help: a library is missing, the driver is old, or torch is broken
};

struct LibraryVerdict {
  fs::path path;
  Strings gpu_archs = {};
  std::optional<Problem> problem = {};  // why it does not work here, which its package may well survive
};

struct PackageVerdict {
  InstalledPackage package;  // its name, version and origin
  Health health = Health::ready;
  std::optional<Problem> problem = {};  // the reason, the fix and the kind, unless it is ready
  Remedy remedy = Remedy::none;
  std::string made_for = {};  // such as "torch 2.10.0 and CUDA 12"; empty if nothing tells
  bool uses_torch = false;
  std::vector<LibraryVerdict> libraries = {};  // those that use torch or CUDA, or are damaged

  // False for a package that has nothing to do with torch or CUDA, and is whole.
  bool is_of_interest() const { return problem || !libraries.empty(); }
};
using PackageVerdicts = std::vector<PackageVerdict>;

// Reading a library's GPU code takes longer than all the rest.
enum class GpuCodeWanted { always, to_judge_gpus };

// A verdict for each of `chosen`, which need not be installed. Their libraries may need those of `installed`.
// `options` is what a command in a hint needs so as to mean the same Python, as in `NamedPrefix::options`.
PackageVerdicts judge_packages(const InstalledPackages& chosen, const InstalledPackages& installed,
                               const Platform& platform, const Host& host, const std::string& options = "",
                               GpuCodeWanted gpu_code = GpuCodeWanted::always);

// The host with these GPUs, and a driver that is new enough for anything. With no `archs`, it asks the driver.
Host host_with_gpus(const Platform& platform, const Archs& archs);

}  // namespace opsbuild
