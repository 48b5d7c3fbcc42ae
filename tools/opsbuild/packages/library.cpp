#include "packages/library.hpp"

#include <fmt/format.h>

#include "diagnose/load.hpp"
#include "prefix/loadability.hpp"
#include "support/dependencies.hpp"
#include "support/fatbin.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

bool begins_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

// Older releases had libtorch_cuda.so in two parts, and a ROCm build has libtorch_hip.so.
bool is_part_of_torch(std::string_view name) {
  return begins_with_any(name, {"libc10.so", "libc10_", "libtorch.so", "libtorch_cpu.", "libtorch_cuda",
                                "libtorch_hip.", "libtorch_xpu.", "libtorch_python."});
}

bool is_part_of_driver(std::string_view name) {
  return begins_with_any(name, {"libcuda.so", "libnvidia-", "libnvcuvid.", "libnvoptix."});
}

bool is_part_of_cuda(std::string_view name) {
  return is_part_of_driver(name) ||
         begins_with_any(name, {"libcudart", "libcublas", "libcudnn", "libcufft", "libcufile", "libcupti", "libcurand",
                                "libcusolver", "libcusparse", "libnccl", "libnpp", "libnvjpeg", "libnvJitLink",
                                "libnvrtc", "libnvshmem"});
}

// Only these libraries have CUDA's own major version in their names.
std::string cuda_major_in(const std::string& name) {
  const size_t ending = name.find(".so.");
  const bool tells = begins_with_any(name, {"libcudart", "libcublas", "libnvJitLink"}) && ending != std::string::npos;
  return tells ? std::to_string(Version(name.substr(ending + 4)).first()) : "";
}

bool is_stable_torch_symbol(std::string_view symbol) {
  return symbol.starts_with("aoti_torch_") || symbol.starts_with("torch_");
}

bool is_torchs_symbol(const std::string& symbol) {
  return is_torch_cxx_symbol(symbol) || is_stable_torch_symbol(symbol) || symbol.starts_with("THP") ||
         has_text(symbol, "N3c10") || has_text(symbol, "N2at") || has_text(symbol, "THP");
}

// The number in the key under which pybind11 keeps its state, as in "v11"; empty if the library has no pybind11.
std::string pybind11_abi_of(const OpenLibrary& library) {
  constexpr std::string_view kStart = "__pybind11_internals_";
  const std::string_view data = library.unreadable.empty() ? constant_data(library.file->bytes()) : "";
  const size_t at = data.find(std::string(kStart) + "v");
  const std::string_view rest = at == std::string_view::npos ? "" : data.substr(at + kStart.size(), 8);
  return std::string(rest.substr(0, rest.find_first_not_of("v0123456789")));
}

// Of several copies, a package loads the one that lies nearest, or in a folder of the same name as the user's.
fs::path nearest_copy(const std::multimap<std::string, fs::path>& files, const std::string& name,
                      const fs::path& user) {
  const std::string own = user.parent_path();
  fs::path best;
  ptrdiff_t best_score = -1;
  for (auto [copy, end] = files.equal_range(name); copy != end; ++copy) {
    const std::string other = copy->second.parent_path();
    const ptrdiff_t score =
        (std::mismatch(own.begin(), own.end(), other.begin(), other.end()).first - own.begin()) +
        (std::mismatch(own.rbegin(), own.rend(), other.rbegin(), other.rend()).first - own.rbegin());
    if (score <= best_score || !is_file(copy->second)) continue;
    best = copy->second;
    best_score = score;
  }
  return best;
}

bool any_defines(const std::vector<OpenLibrary*>& libraries, const HashedSymbol& symbol) {
  for (const OpenLibrary* library : libraries) {
    if (library->symbols.defines(symbol)) return true;
  }
  return false;
}

void keep_heavier(std::optional<LibraryFault>& kept, const std::optional<LibraryFault>& other) {
  if (other && (!kept || other->weight > kept->weight)) kept = other;
}

// The fault of a library that `user` needs, told as one of `user`.
LibraryFault through(const OpenLibrary& needed, const OpenLibrary& user, LibraryFault fault) {
  if (&needed != &user)
    fault.problem.cause = fmt::format("it loads {}, and {}", needed.path.filename().string(),
                                      replace_all("\n" + fault.problem.cause, "\nit ", "that "));
  return fault;
}

}  // namespace

LibraryJudge::LibraryJudge(const InstalledPackages& installed, const Platform& platform, const Host& host)
    : platform_(platform), host_(host) {
  for (const InstalledPackage& package : installed) {
    for (const InstalledFile& library : package.libraries) installed_.emplace(library.path.filename(), library.path);
  }
  for (const auto& [name, file] : platform.runtimes.libraries) torchs_files_.insert(file.lexically_normal());
}

void LibraryJudge::begin(const InstalledPackage& package, const std::string& rebuild) {
  rebuild_ = rebuild;
  is_built_from_source_ = package.is_built_from_source;
  passing_.clear();
  symbol_faults_.clear();
  for (auto& [file, library] : lasting_) {
    const auto is_passing = [&](const auto& need) { return !platform_.runtimes.libraries.contains(need.first); };
    if (library.needs && std::ranges::any_of(*library.needs, is_passing)) library.needs.reset();
  }
  siblings_.clear();
  for (const InstalledFile& library : package.libraries) siblings_.emplace(library.path.filename(), library.path);
}

OpenLibrary& LibraryJudge::open(const fs::path& file) {
  const fs::path key = file.lexically_normal();
  const bool lasts = is_loaded_by_torch(key) || file == platform_.python.executable;
  const auto [place, is_new] = (lasts ? lasting_ : passing_).try_emplace(key);
  OpenLibrary& library = place->second;
  if (!is_new) return library;
  library.path = file;
  try {
    if (!is_file(file)) throw ElfError(is_taken(file) ? "is not a file" : "is missing");
    library.file = std::make_unique<MappedFile>(file);
    library.symbols = symbol_table_in(library.file->bytes());
    library.elf = parse_elf(library.file->bytes(), Symbols::skip);
  } catch (const ElfError& error) {
    library.unreadable = error.what();
  } catch (const fs::filesystem_error& error) {
    library.unreadable = "cannot be read: " + error.code().message();
  }
  return library;
}

// A package may load a library by its path before the one that needs it, and the loader then takes that one.
fs::path LibraryJudge::locate(const std::string& name, const OpenLibrary& user) const {
  const auto loaded = platform_.runtimes.libraries.find(name);
  if (loaded != platform_.runtimes.libraries.end()) return loaded->second;
  fs::path file = is_part_of_driver(name) ? fs::path() : nearest_copy(siblings_, name, user.path);
  if (file.empty()) file = find_dependency(name, user.elf, user.path, platform_.torch.nvidia_dirs);
  if (file.empty() && !is_part_of_driver(name)) file = nearest_copy(installed_, name, user.path);
  return file;
}

const std::vector<std::pair<std::string, OpenLibrary*>>& LibraryJudge::needs_of(OpenLibrary& library) {
  if (library.needs) return *library.needs;
  library.needs.emplace();
  for (const std::string& name : library.elf.needed) {
    const fs::path file = locate(name, library);
    library.needs->emplace_back(name, file.empty() ? nullptr : &open(file));
  }
  return *library.needs;
}

LibraryJudge::Scope LibraryJudge::scope_of(OpenLibrary& library) {
  Scope scope = {&library};
  std::set<const OpenLibrary*> seen = {&library, nullptr};
  for (size_t i = 0; i < scope.size(); ++i) {
    for (const auto& [name, needed] : needs_of(*scope[i])) {
      if (seen.insert(needed).second) scope.push_back(needed);
    }
  }
  return scope;
}

const LibraryJudge::Scope& LibraryJudge::process_scope() {
  if (!process_scope_.empty()) return process_scope_;
  process_scope_.push_back(&open(platform_.python.executable));
  for (const auto& [name, file] : platform_.runtimes.libraries) process_scope_.push_back(&open(file));
  return process_scope_;
}

LibraryUse LibraryJudge::use_of(OpenLibrary& library) {
  LibraryUse use;
  for (const std::string& name : library.elf.needed) {
    use.torch = use.torch || is_part_of_torch(name);
    use.cuda = use.cuda || is_part_of_cuda(name);
    if (use.cuda_major.empty()) use.cuda_major = cuda_major_in(name);
  }
  for (const std::string_view symbol : library.symbols.undefined()) {
    use.torch_stable = use.torch_stable || symbol.starts_with("aoti_torch_");
    use.torch_cxx = use.torch_cxx || (symbol.starts_with("_Z") && is_torch_cxx_symbol(std::string(symbol)));
  }
  use.torch = use.torch || use.torch_stable || use.torch_cxx;
  use.cuda = use.cuda || has_gpu_code(library.file->bytes());
  use.note = torch_note_in(library.file->bytes());
  // Only C++ shares CUDA's types with torch. Any other library works with a runtime of its own, if it finds that.
  use.shares_cuda = use.torch_cxx;
  return use;
}

// What the library was built for, by the rules of fit.
std::optional<LibraryFault> LibraryJudge::build_fault(const OpenLibrary& library, const LibraryUse& use) const {
  Needs needs;
  needs.family = library.elf.family;
  Host host = host_;
  host.gpus.clear();
  host.glibcxx.clear();  // it may bring a libstdc++ of its own, so that is left to the versions of its dependencies
  const auto misfit_of = [&](Weight weight) -> std::optional<LibraryFault> {
    std::optional<Problem> problem = misfit(needs, host, rebuild_);
    if (!problem) return std::nullopt;
    if (problem->kind == Kind::other) return LibraryFault{*problem, Weight::optional, Remedy::change_the_rest};
    problem->fix.clear();
    return LibraryFault{*problem, weight};
  };
  if (!use.torch && host.torch.empty()) host.torch = "not needed";
  const std::string name = library.path.filename();
  if (const auto tag = has_text(name, ".cpython-") ? search("\\.cpython-([0-9])([0-9]+)([a-z]*)", name) : std::nullopt;
      tag && !host.python.empty()) {
    needs.python = (*tag)[1] + "." + (*tag)[2];
    needs.abiflags = (*tag)[3];
  }
  if (std::optional<LibraryFault> fault = misfit_of(Weight::optional)) return fault;
  if (use.note && use.torch_cxx) {
    needs.torch = use.note->version;
    needs.torch_build = use.note->build_id;
    if (std::optional<LibraryFault> fault = misfit_of(Weight::fatal)) return fault;
  }
  if (use.shares_cuda) needs.cuda = use.cuda_major;
  needs.glibc = highest_needed_version(library.elf, "GLIBC_");
  return misfit_of(Weight::platform);
}

// Each torch has one pybind11 among its headers. A project may bring its own instead, so another number proves nothing
// unless the library's debug information shows that it took torch's.
std::optional<LibraryFault> LibraryJudge::headers_fault(const OpenLibrary& library) {
  const std::string own = pybind11_abi_of(library);
  const std::string torchs = own.empty() ? "" : pybind11_abi_of(open(platform_.torch.root / "lib/libtorch_python.so"));
  if (torchs.empty() || own == torchs || !has_text(library.file->bytes(), "/torch/include/pybind11"))
    return std::nullopt;
  return LibraryFault{{fmt::format("it was compiled with the headers of another torch: their pybind11 has the ABI {}, "
                                   "and that of torch {} has {}",
                                   own, platform_.torch.version, torchs),
                       "", Kind::torch_changed}};
}

LibraryFault LibraryJudge::missing_library_fault(const std::string& name) const {
  const Torch& torch = platform_.torch;
  if (is_part_of_driver(name)) {
    return {{fmt::format("it needs {}, from the NVIDIA driver, which is not on this machine", name),
             "run it where the driver is, as with `docker run --gpus all`", Kind::runtime_lib_missing},
            Weight::none,
            Remedy::change_the_rest};
  }
  if (is_part_of_torch(name)) {
    const bool lacks_cuda = torch.cuda.empty() && has_text(name, "cuda");
    return {{fmt::format("it needs {}, which torch {} does not have", name, torch.version), "",
             lacks_cuda ? Kind::torch_cpu_only : Kind::torch_changed},
            Weight::platform};
  }
  const std::string major = cuda_major_in(name);
  if (!major.empty() && !torch.cuda.empty() && Version(major).first() != Version(torch.cuda).first()) {
    return {{fmt::format("it needs {}, from CUDA {}, but torch {} has CUDA {}", name, major, torch.version, torch.cuda),
             "", Kind::cuda_major_mismatch},
            Weight::platform};
  }
  if (name.starts_with("libpython")) {
    return {{fmt::format("it needs {}, but this is Python {}", name, host_.python), "", Kind::python_mismatch},
            Weight::optional};
  }
  return {missing_library_problem(name, torch), Weight::optional, Remedy::change_the_rest};
}

std::optional<LibraryFault> LibraryJudge::dependency_fault(OpenLibrary& library) {
  std::optional<LibraryFault> worst;
  for (OpenLibrary* user : scope_of(library)) {
    // What torch loads is judged once, with its own package.
    if (user != &library && is_loaded_by_torch(user->path.lexically_normal())) continue;
    SymbolVersions defined;
    for (const auto& [name, needed] : needs_of(*user)) {
      if (needed == nullptr) {
        keep_heavier(worst, through(*user, library, missing_library_fault(name)));
      } else if (!needed->unreadable.empty()) {
        const Problem problem{fmt::format("it needs {}, and {} {}", name, needed->path.string(), needed->unreadable),
                              "install that library again", Kind::truncated_library};
        keep_heavier(worst, through(*user, library, {problem, Weight::fatal, Remedy::change_the_rest}));
      } else if (user->elf.needed_versions.contains(name)) {
        defined[name] = needed->elf.defined_versions;
      }
    }
    if (std::optional<Problem> problem = version_misfit(user->elf.needed_versions, defined, rebuild_)) {
      if (has_text(problem->cause, "libstdc++")) problem->kind = Kind::libstdcxx_old;
      keep_heavier(worst, through(*user, library, {*problem, Weight::platform}));
    }
    if (const std::optional<Problem> problem = refused_stack(user->elf, platform_, rebuild_))
      keep_heavier(worst, through(*user, library, {{problem->cause, "", problem->kind}, Weight::platform}));
  }
  return worst;
}

Strings LibraryJudge::missing_symbols(OpenLibrary& library) {
  const Scope scope = scope_of(library);
  Scope siblings;
  Strings missing;
  for (const std::string_view name : library.symbols.undefined()) {
    const HashedSymbol symbol(name);
    if (any_defines(scope, symbol) || any_defines(process_scope(), symbol)) continue;
    // The package may load one of them with RTLD_GLOBAL first.
    if (siblings.empty()) {
      for (const auto& [sibling, file] : siblings_) siblings.push_back(&open(file));
    }
    if (!any_defines(siblings, symbol)) missing.emplace_back(name);
  }
  // A message shows the first, and some of torch's run to a thousand letters.
  std::ranges::stable_sort(missing, {}, &std::string::size);
  return missing;
}

// One of the symbols that shows the other string ABI. torch has no function that takes such a string.
std::optional<std::string> LibraryJudge::with_other_string(const Strings& missing) {
  for (const std::string& symbol : missing) {
    if (is_torch_cxx_symbol(symbol) &&
        (platform_.torch.cxx11_abi ? uses_old_string(symbol) : has_text(symbol, "cxx11")))
      return symbol;
  }
  return std::nullopt;
}

std::optional<LibraryFault> LibraryJudge::symbol_fault(OpenLibrary& library) {
  const auto [known, is_new] = symbol_faults_.try_emplace(library.path);
  std::optional<LibraryFault>& fault = known->second;
  const Strings missing = is_new ? missing_symbols(library) : Strings();
  const auto needs = [&](const std::string& symbol) {
    return fmt::format("it needs `{}`{}", demangle(symbol),
                       missing.size() > 1 ? fmt::format(" (one of {} missing symbols)", missing.size()) : "");
  };
  const Torch& torch = platform_.torch;
  if (const std::optional<std::string> symbol = with_other_string(missing)) {
    fault = {{fmt::format("it was compiled with _GLIBCXX_USE_CXX11_ABI={:d} and torch {} with {:d}: {}",
                          !torch.cxx11_abi, torch.version, torch.cxx11_abi, needs(*symbol)),
              "", Kind::cxx11_abi}};
    if (torch.cxx11_abi) fault->problem.cause += ", as PyPI's torch had up to 2.6";
  }
  for (const std::string& symbol : missing) {
    if (fault && fault->weight == Weight::fatal) break;
    // The driver's functions are named like cuInit and nvmlInit.
    if (symbol.starts_with("nvml") || (symbol.starts_with("cu") && symbol.size() > 2 && std::isupper(symbol[2]) != 0))
      continue;
    if (is_stable_torch_symbol(symbol) && !has_text(symbol, "cuda")) {
      fault = {{fmt::format("{}, so it is for a later torch than {}: the stable ABI only grows", needs(symbol),
                            torch.version),
                "upgrade torch, or install an older release of this package", Kind::torch_changed}};
    } else if (is_torchs_symbol(symbol)) {
      fault = {
          {fmt::format("{}, which torch {} does not have", needs(symbol), torch.version), "", Kind::torch_changed}};
    } else if (is_python_symbol(symbol)) {
      if (!any_defines(process_scope(), HashedSymbol("Py_Initialize"))) continue;  // a launcher hides the real Python
      keep_heavier(fault, LibraryFault{{fmt::format("{}, which Python {} does not have", needs(symbol), host_.python),
                                        "", Kind::python_mismatch},
                                       Weight::optional});
    } else {
      keep_heavier(fault, LibraryFault{{needs(symbol) + ", which the libraries here lack", "", Kind::underlinked},
                                       Weight::optional});
    }
  }
  return fault;
}

std::optional<LibraryFault> LibraryJudge::fault_of(OpenLibrary& library, const LibraryUse& use) {
  std::optional<LibraryFault> fault = build_fault(library, use);
  if (!fault) fault = dependency_fault(library);
  if (fault && fault->weight != Weight::none) return fault;
  for (OpenLibrary* user : scope_of(library)) {
    const bool matters = user == &library || (!is_loaded_by_torch(user->path.lexically_normal()) &&
                                              std::ranges::any_of(user->elf.needed, is_part_of_torch));
    const std::optional<LibraryFault> own = matters ? symbol_fault(*user) : std::nullopt;
    // Any other symbol may be one of the driver's.
    if (own && (!fault || own->weight == Weight::fatal)) return through(*user, library, *own);
  }
  // Whoever publishes a wheel may have tried it with several torches.
  const bool is_for_one_torch = is_built_from_source_ && use.torch_cxx && !use.note;
  if (is_for_one_torch && !is_loaded_by_torch(library.path)) keep_heavier(fault, headers_fault(library));
  return fault;
}

}  // namespace opsbuild
