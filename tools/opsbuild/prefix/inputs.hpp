// What a build was made from: inputs.json and lookups.json in its folder.
//
// A build depends on the files that its tools read, and also on the places where they looked for one and found none. A
// header that appears in such a place hides the one that was read.
//
// A file is the op's own unless it comes from the folders of the compiler, torch, Python or CUDA, which make up the
// system. A change to the system calls for a new build, but makes no op stale: another compiler is no fault of the
// op's.
//
// Both files are shared, so their paths and flags are stored hidden, as support/hidden.hpp describes. Only the files
// that were read from within the op's root keep their relative paths. Older builds have everything in plain text.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "model/machine.hpp"
#include "support/hidden.hpp"
#include "support/json.hpp"
#include "support/snapshot.hpp"

namespace opsbuild {

// Only the command reads this.
struct Inputs {
  std::string recipe;  // a hash of its commands, compilers and torch
  std::string entry;   // `entry_hash`
  Snapshot sources;    // the op's own files, relative to its root
  Snapshot system;
  // The oldest builds lack these.
  std::string matches = {};  // `matches_hash`
  std::optional<Variables> variables = {};
  Strings borrowed = {};  // the symbols that it takes from libraries which torch does not load
  bool reads_clock = false;
  bool is_hidden = false;  // the file that it was read from has no path or flag in plain text
};

// One search for a header or a library, in which the including file or the file found is the op's own.
struct Lookup {
  std::string asker;  // empty for the command line, or a header of the system
  Strings names;      // a library has two: libNAME.so and libNAME.a
  bool is_library = false;
  bool is_quoted = false;    // the search begins beside the asker
  bool is_next = false;      // #include_next
  bool is_optional = false;  // as in __has_include: the code compiles either way, but not to the same
  std::string found = {};    // empty if nothing was, or a file of the system
  bool hides = false;        // the system has a file of that name
  Strings folders = {};  // the op's own that were searched, in order. Only the hook reads it, and older builds lack it

  bool operator==(const Lookup&) const = default;
};

// Enough to repeat the searches, from other folders too. _serving/lookups.py does so for the hook. Paths are absolute.
struct Lookups {
  std::vector<Lookup> own;
  std::set<std::string> system_names;  // system headers include these, and one in a -I folder would hide them
  // The op's own folders, in the order of the search.
  Strings quoted_folders;
  Strings include_folders;
  Strings late_folders;  // those of the include folders that come after one of the system's
  Strings library_folders;
  Strings system_folders;

  // The rest is filled in once the op is linked.
  std::string base;       // the op's root
  Strings sources;        // in the order of `Fingerprint::sources`
  Strings named_folders;  // those of its include_dirs and its flags, for which a call to torch brings its own
  std::map<std::string, std::string>
      checksums;             // of what was found, as in `Fingerprint`; only if the hook serves the op
  Strings variable_folders;  // a compile by torch has these only if the same variables are set for it
  Strings variable_flags;    // macros from CXXFLAGS that bear on the op's own files; only older builds have any
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Lookup, asker, names, is_library, is_quoted, is_next, is_optional,
                                                found, hides, folders)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Lookups, own, system_names, quoted_folders, include_folders, late_folders,
                                   library_folders, system_folders, base, sources, named_folders, checksums,
                                   variable_folders, variable_flags)

inline constexpr const char* kInputsFile = "inputs.json";
inline constexpr const char* kLookupsFile = "lookups.json";
// The op's check, as a build's folder keeps it for machines without the sources.
inline constexpr const char* kCheckCopy = "check.py";
// The file that the loader runs after it has opened the library.
inline constexpr const char* kOnLoadCopy = "on_load.py";
// For a kernel-builder project: all that `pack --format kernels` puts beside the library.
inline constexpr const char* kPackageFile = "package.json";

std::string inputs_text(const Inputs& inputs);
// Null if they cannot be read. Any thread may call it. `sources` and `variables` come back hidden, whichever release
// wrote them, so those of two builds can be compared. A path must be revealed before it is opened.
std::shared_ptr<const Inputs> read_inputs(const fs::path& build_folder);

Variables hidden_variables(Variables variables);

std::string lookups_text(Lookups lookups);
// Empty if they cannot be read.
std::optional<Lookups> read_lookups(const fs::path& build_folder, Revealer& reveal);

}  // namespace opsbuild
