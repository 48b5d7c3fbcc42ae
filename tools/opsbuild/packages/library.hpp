// What is wrong with one library on this machine, whatever that means for its package.
#pragma once

#include <memory>
#include <set>

#include "packages/verdict.hpp"
#include "support/symbol_table.hpp"
#include "support/torch_note.hpp"

namespace opsbuild {

// What a fault says of the library's package, from the least to the most.
enum class Weight {
  none,      // it only lacks the NVIDIA driver, and so does this machine
  optional,  // packages do ship such libraries, as a plugin for MPI or a module for another Python
  platform,  // it is for another CUDA, or for another torch by its name, so it may be one of several
  fatal,
};

struct LibraryFault {
  Problem problem;  // the cause speaks of the library as "it"; an empty fix is left to the package
  Weight weight = Weight::fatal;
  Remedy remedy = Remedy::rebuild;
  bool is_damage = false;
};

struct OpenLibrary {
  fs::path path;
  std::string unreadable;  // why it is no library: "is cut short: ..."
  Elf elf;                 // without its symbols
  std::unique_ptr<MappedFile> file;
  SymbolTable symbols;
  // The first call of `LibraryJudge::needs_of` fills it. A library that is not found is null.
  std::optional<std::vector<std::pair<std::string, OpenLibrary*>>> needs;
};

// How a library uses torch and CUDA.
struct LibraryUse {
  bool torch = false;
  bool torch_cxx = false;     // beyond the stable ABI
  bool torch_stable = false;  // it calls functions of the stable ABI
  bool cuda = false;
  bool shares_cuda = false;  // it must have the major version of torch's CUDA
  std::string cuda_major;    // empty if it holds its own copy of CUDA's runtime
  std::optional<TorchNote> note;
};

// It keeps the libraries that torch loads open throughout, and the others until the next package.
class LibraryJudge {
 public:
  LibraryJudge(const InstalledPackages& installed, const Platform& platform, const Host& host);

  // Closes the libraries of the package before. `rebuild` is the command that builds this one again.
  void begin(const InstalledPackage& package, const std::string& rebuild);

  OpenLibrary& open(const fs::path& file);
  bool is_loaded_by_torch(const fs::path& file) const { return torchs_files_.contains(file); }
  LibraryUse use_of(OpenLibrary& library);

  // All but its GPU code. `library` is readable.
  std::optional<LibraryFault> fault_of(OpenLibrary& library, const LibraryUse& use);

 private:
  using Scope = std::vector<OpenLibrary*>;

  fs::path locate(const std::string& name, const OpenLibrary& user) const;
  const std::vector<std::pair<std::string, OpenLibrary*>>& needs_of(OpenLibrary& library);
  Scope scope_of(OpenLibrary& library);
  const Scope& process_scope();
  std::optional<LibraryFault> build_fault(const OpenLibrary& library, const LibraryUse& use) const;
  std::optional<LibraryFault> headers_fault(const OpenLibrary& library);
  LibraryFault missing_library_fault(const std::string& name) const;
  std::optional<LibraryFault> dependency_fault(OpenLibrary& library);
  std::optional<LibraryFault> symbol_fault(OpenLibrary& library);
  Strings missing_symbols(OpenLibrary& library);
  std::optional<std::string> with_other_string(const Strings& missing);

  const Platform& platform_;
  const Host& host_;
  std::multimap<std::string, fs::path> installed_;  // by file name
  std::multimap<std::string, fs::path> siblings_;
  std::set<fs::path> torchs_files_;
  std::map<fs::path, OpenLibrary> lasting_;
  std::map<fs::path, OpenLibrary> passing_;
  std::map<fs::path, std::optional<LibraryFault>> symbol_faults_;
  Scope process_scope_;
  std::string rebuild_;
  bool is_built_from_source_ = false;
};

}  // namespace opsbuild
