// Finished commands, whoever has written them: the plan for an op, or a setup.py. compile/ runs them.
//
// Outputs are named relative to the work folder, which is new and private for each build.
#pragma once

#include <map>

#include "invocation/invocation.hpp"
#include "model/arch.hpp"
#include "support/files.hpp"

namespace opsbuild {

enum class Language { cxx, c, assembly, cuda };

// Folders that may lie elsewhere when an object is next wanted, each by a name that stays.
using Movable = std::map<std::string, fs::path>;

// The GPUs on which a file's kernels may be launched.
enum class GpuScope {
  every_gpu,
  listed,  // only those that run one of the intent's `archs`
  // Its project does not say, as with a setup.py or an archive. It counts for every GPU, except one that is left to
  // another such file: where this one has only `a` and `f` code, or the two have no GPU in common.
  unstated,
};

struct GpuIntent {
  GpuScope scope = GpuScope::unstated;
  Archs archs = {};               // all that its project gives it, of which only some may be compiled
  bool is_only_for_link = false;  // no target runs it, but other files need its symbols

  bool operator==(const GpuIntent&) const = default;
};

struct Compile {
  std::string source;   // absolute
  Strings joined = {};  // all its sources, if it compiles several as one file
  Language language = Language::cxx;
  std::string object = {};  // from `object_name`, so equal compiles are one
  std::string owner = {};   // the op or the extension, for the progress line

  Strings launcher = {};
  Invocation command = {};  // the compiler and its flags, with neither the source nor an output
  Strings input = {};       // the words that say to compile the source
  Strings argv = {};        // all of it with real paths, for people, editors and experiments

  fs::path folder = {};  // where it runs; empty for the work folder
  fs::path root = {};    // that of its project
  Movable movable = {};

  bool may_include_aten = true;     // those headers take most of a compiler's time and memory
  bool may_raise_standard = false;  // its -std= is not the user's to change; see compile/standard.hpp
  bool may_hide_lerp = false;       // its library is not judged later by the headers that it has read
  bool keeps_listing = false;       // a build tool wants the names of what it has read, as the compiler spells them
  GpuIntent gpu_intent = {};
};

// `key` is all that decides the object, besides the files that the compiler reads.
std::string object_name(const fs::path& source, const Strings& key);

// What makes one library. A link that is not needed, or is left to another tool, is empty.
struct Commands {
  std::vector<Compile> compiles = {};
  std::string device_object = {};  // what `device_link` makes of the objects
  Strings device_link = {};
  std::string library = {};
  Strings link = {};

  bool has_gpu_code() const { return std::ranges::count(compiles, Language::cuda, &Compile::language) > 0; }
};

}  // namespace opsbuild
