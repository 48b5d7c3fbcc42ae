// An op: the sources and flags of one library. Every source of ops returns these, checked and with absolute paths, and
// the later stages read the fields without asking where an op came from.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/arch.hpp"
#include "model/origin.hpp"
#include "support/error.hpp"
#include "support/files.hpp"

namespace opsbuild {

enum class Abi { stable, torch, python };

std::string abi_name(Abi abi);

// The first torch with the parts of the stable ABI that an op needs.
inline constexpr const char* kFirstStableTorch = "2.10";

struct Group;

// The list keys, which an op, its CUDA backend, a group and [defaults] all have.
struct Settings {
  Strings sources;    // all of them, with `c_sources` and those of the groups
  Strings c_sources;  // those that are compiled as C
  Strings exclude;
  Strings include_dirs;
  Strings defines;
  Strings cxx_flags;
  Strings c_flags;
  Strings nvcc_flags;
  Strings link_flags;
  Strings libraries;
  Strings dependencies;
  std::vector<Group> groups;
  Strings as_typed;  // each key and item as the manifest has it, with what a pattern matched: see `entry_hash`
  Strings as_found;  // the paths that `sources` and `include_dirs` matched: see `matches_hash`
};

// Some of an op's sources, with what is added to their compile commands. What they need for the link is the op's.
struct Group {
  Settings settings;
  Archs archs = {};  // if set, its CUDA code is compiled only for these; see `archs_of_group`
};

struct ListKey {
  const char* name;
  Strings Settings::*member;
};
inline constexpr ListKey kListKeys[] = {
    {"sources", &Settings::sources},       {"include_dirs", &Settings::include_dirs},
    {"defines", &Settings::defines},       {"cxx_flags", &Settings::cxx_flags},
    {"nvcc_flags", &Settings::nvcc_flags}, {"link_flags", &Settings::link_flags},
    {"libraries", &Settings::libraries},   {"c_sources", &Settings::c_sources},
    {"c_flags", &Settings::c_flags},       {"dependencies", &Settings::dependencies},
    {"exclude", &Settings::exclude}};

// `first`'s lists, then `second`'s. A source that both name is kept once, and one that either excludes is left out.
Settings merged(Settings first, const Settings& second);

// `libraries`, and those that `link_flags` names with -l.
Strings linked_libraries(const Settings& settings);

// Such code runs in any later Python.
bool uses_limited_python_api(const Settings& settings);

inline bool is_cuda_source(const std::string& source) {
  return source.ends_with(".cu") || source.ends_with(".cuh");
}

inline bool is_assembly_source(const std::string& source) {
  return source.ends_with(".S") || source.ends_with(".s");
}

// Several sources that are compiled as one file, so that the headers which they share are read once.
struct JoinedSources {
  Strings sources;
  std::string text;  // of the file that includes them, with paths relative to the op's root
};

// What is known of a call of torch's `load` only while the program runs, and so is in no manifest.
struct LiveCall {
  std::string key = {};         // stays the same when a file is edited; see `Fingerprint`
  std::string search_key = {};  // changes with all that decides where its headers are looked for
  fs::path folder = {};         // torch's build directory, where torch would run the compilers,
  Strings cxx_flags = {};       // and the flags with their paths still relative to that
  Strings nvcc_flags = {};
};

struct Op {
  // The keys of a manifest's entry; docs/manifest.md describes them.
  std::string name;
  std::string version;
  Abi abi = Abi::stable;
  std::optional<Abi> fallback_abi;  // used where torch is older than `min_torch`
  std::string module;               // the last part of that key,
  std::string import_name;          // and all of it, if it is dotted
  std::string jit_name;             // what the program calls it in torch.utils.cpp_extension.load
  std::string jit_package;
  std::string min_torch;
  bool runtime_dispatch = false;
  std::string check;
  std::string on_load;
  Settings settings;
  std::optional<Settings> cuda;
  Settings no_cuda;
  std::string min_arch;

  // Where its files are.
  Origin origin;
  fs::path root;  // its files are recorded relative to this folder, so they can move with it
  std::map<std::string, fs::path> linked_folders;  // commands reach these through links with these names
  Strings extra_inputs;                            // no compiler reads them, but a change makes the build stale
  Paths system_folders;  // a change under these calls for a new build, but does not make the op stale

  // Whether it can be built.
  std::optional<Problem> obstacle;  // the source already knows that it cannot
  bool is_placeholder = false;      // it has a name and an obstacle, but no code for this kind of machine
  bool is_optional = false;         // lacking a dependency is only a warning, unless it is named or --strict is set
  bool only_if_named = false;       // a command that names no op passes it over
  bool is_dispensable = false;      // jobs run without it, so a machine that its builds do not fit lacks nothing
  bool needs_cuda = false;          // even with no .cu file

  // How it is built.
  LiveCall call;
  JoinedSources joined;
  bool keeps_unused_libraries = true;        // a library may be there only for what it does when it is loaded
  std::map<std::string, std::string> needs;  // further requirements for its record; see `with_entries`

  // How it is used.
  Strings companions;                              // ops that a job loads with this one, and that are built with it
  Strings preloads;                                // those of them whose symbols it may use
  std::map<std::string, std::string> attachments;  // files to publish with the build, by name
  std::string substitute;                          // the bundled op that can stand in for it
  bool is_served_to_package = false;  // the hook gives it to the package in `root`, in place of that one's own build

  bool has_cuda_sources() const { return std::ranges::any_of(settings.sources, is_cuda_source); }
  bool requires_cuda() const { return has_cuda_sources() || needs_cuda; }
  bool can_use_cuda() const { return cuda || requires_cuda(); }
  // It stands for a call of torch's `load`, and so gets the flags that torch would give it and no others.
  bool is_call() const { return !jit_name.empty(); }
  bool is_served() const { return is_served_to_package || is_call(); }
  // TORCH_EXTENSION_NAME. An op has another name than its call where that was taken.
  const std::string& extension_name() const {
    return is_call() && abi != Abi::python && module == name ? jit_name : module;
  }
};

// The lists that apply to a build with CUDA, and to one without.
Settings settings_with_cuda(const Op& op);
Settings settings_without_cuda(const Op& op);

// What the hints for a failed build of the op need to know of it.
Project project_with_cuda(const Op& op);
Project project_without_cuda(const Op& op);

// A hash of the op's entry that survives reformatting the manifest and moving it with its sources.
std::string entry_hash(const Op& op);

// A hash of what its patterns match, relative to the manifest. It changes when a file is moved to another folder.
std::string matches_hash(const Op& op);

}  // namespace opsbuild
