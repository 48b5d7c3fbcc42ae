// Finds out whether any library loads and can work on this machine, and what it needs.
#pragma once

#include "build/test_runner.hpp"
#include "packages/verdict.hpp"
#include "support/torch_note.hpp"

namespace opsbuild {

struct Inspection {
  fs::path file;
  Elf elf;
  Linkage linkage;
  Strings operators;
  Strings gpu_archs;
  std::optional<TorchNote> note;
  bool loads = false;
  std::optional<Problem> problem;  // one that loads may still lack code for a GPU, or be built for another torch
  std::optional<FailedWork> failed_work;
};

struct PackageInspection {
  PackageVerdict verdict;
  std::vector<Inspection> libraries;
  // The verdict's, or that of a library which dies as it loads. A package can do without some of its libraries.
  std::optional<Problem> problem;
};

// All its loads share one import of torch, which an `Inspection::failed_work` goes on using.
class Inspector {
 public:
  using PrepareTest = std::function<void(LoadTest&)>;

  // `options` is that of `judge_packages`.
  Inspector(const Platform& platform, const Host& host, fs::path scratch, std::string options);

  // A module is imported, as Python would do it.
  Inspection inspect_file(const fs::path& file);
  // Each library is only opened, since a module's own function may import its package. `package` need not be installed.
  PackageInspection inspect_package(const InstalledPackage& package, const PrepareTest& prepare = {});

  const InstalledPackages& installed() const { return installed_; }

 private:
  PackageVerdict judge(const InstalledPackage& package) const;
  void load(std::vector<Inspection>& inspections, const PrepareTest& prepare);

  const Platform& platform_;
  const Host& host_;
  fs::path scratch_;
  std::string options_;
  InstalledPackages installed_;
  std::optional<TestRunner> runner_;
};

}  // namespace opsbuild
