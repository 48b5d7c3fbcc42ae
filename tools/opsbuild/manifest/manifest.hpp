// What a manifest says, once it has been checked: defaults merged, patterns expanded, paths absolute.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/error.hpp"
#include "support/files.hpp"

namespace opsbuild {

enum class Abi { stable, torch, python };

std::string abi_name(Abi abi);

// The first torch with the parts of the stable ABI that an op needs.
inline constexpr const char* kFirstStableTorch = "2.10";

// The list keys, which an op, its CUDA backend and [defaults] all have.
struct Settings {
  Strings sources;
  Strings include_dirs;
  Strings defines;
  Strings cxx_flags;
  Strings nvcc_flags;
  Strings link_flags;
  Strings libraries;
  Strings as_typed;  // each key and item as the manifest has it, with what a pattern matched: see `entry_hash`
  Strings as_found;  // the paths that `sources` and `include_dirs` matched: see `matches_hash`
};

struct ListKey {
  const char* name;
  Strings Settings::*member;
};
inline constexpr ListKey kListKeys[] = {
    {"sources", &Settings::sources},       {"include_dirs", &Settings::include_dirs},
    {"defines", &Settings::defines},       {"cxx_flags", &Settings::cxx_flags},
    {"nvcc_flags", &Settings::nvcc_flags}, {"link_flags", &Settings::link_flags},
    {"libraries", &Settings::libraries}};

// `first`'s lists, then `second`'s. A source that both name is kept once.
Settings merged(Settings first, const Settings& second);

// `libraries`, and those that `link_flags` names with -l.
Strings linked_libraries(const Settings& settings);

inline bool is_cuda_source(const std::string& source) {
  return source.ends_with(".cu") || source.ends_with(".cuh");
}

// How the names of DeepSpeed's ops begin. No manifest's op can have such a name.
inline constexpr const char* kDeepSpeedOps = "deepspeed.";

// What DeepSpeed's builders say of an op, beyond what a manifest could.
struct Harvested {
  std::string accelerator;
  bool exists = true;         // false for a placeholder, on an accelerator that lacks the op
  bool needs_cuda = false;    // even with no .cu file
  bool without_bf16 = false;  // its builder leaves that code out, for the sake of an old GPU
  Strings builder_files;      // the flags come from these, so they count as sources
  Strings joined;             // sources that are compiled as one file,
  std::string joined_text;    // which is this, with paths relative to DeepSpeed
  Strings companions;         // ops that DeepSpeed loads with this one
  Strings preloads;           // those of them whose symbols it may use
  std::string substitute;     // the bundled op that can stand in for it
  std::optional<Problem> obstacle;
};

struct Op {
  std::string name;
  std::string version;
  Abi abi = Abi::stable;
  std::optional<Abi> fallback_abi;  // used where torch is older than `min_torch`
  std::string module;
  std::string jit_name;  // what the program calls it in torch.utils.cpp_extension.load
  std::string min_torch;
  bool runtime_dispatch = false;
  std::string check;
  Settings settings;
  std::optional<Settings> cuda;
  std::string min_arch;

  fs::path manifest;
  bool named_manifest = false;  // the user has named that file, with --manifest
  bool bundled = false;
  std::optional<Harvested> harvested;

  bool has_cuda_sources() const { return std::ranges::any_of(settings.sources, is_cuda_source); }
  bool requires_cuda() const { return has_cuda_sources() || (harvested && harvested->needs_cuda); }
  bool can_use_cuda() const { return cuda || requires_cuda(); }
};

struct Manifest {
  std::vector<Op> ops;  // in the file's order
};

// A hash of the op's entry that survives reformatting the manifest and moving it with its sources.
std::string entry_hash(const Op& op);

// A hash of what its patterns match, relative to the manifest. It changes when a file is moved to another folder.
std::string matches_hash(const Op& op);

// Where in `flag` the path of a folder to search begins, as after -I or -isystem, or 0 if `previous` is such an option.
std::optional<size_t> folder_in_flag(const std::string& flag, const std::string& previous);

}  // namespace opsbuild
