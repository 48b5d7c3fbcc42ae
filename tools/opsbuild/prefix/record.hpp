// A record says which build is current for one op and variant, and all that a loader must know before opening it.
//
// The format is stored in users' prefixes, and _runtime/records.py reads it too. Keys are required unless marked; a
// later release may add keys, which older readers pass over, and raises the schema only for what they must not load.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "support/elf.hpp"
#include "support/hash.hpp"
#include "support/json.hpp"

namespace opsbuild {

inline constexpr int kPrefixSchema = 1;
inline constexpr size_t kRecordLimitBytes = 4 << 20;

// What the library is valid for. An empty value asks for nothing.
struct Needs {
  std::string family;
  Strings cpu_features;
  std::string glibc;
  std::string glibcxx;
  std::string min_torch;    // for the stable ABI
  std::string torch;        // for the others: that version,
  std::string torch_build;  // and that build of it
  std::string python;
  std::string cuda;  // the version of the nvcc that built it
  Strings gpu_archs;
  std::string deepspeed = {};    // for an op from DeepSpeed: that version,
  std::string accelerator = {};  // on that accelerator,
  bool without_bf16 = false;     // and, if set, a GPU below 8.0, as it lacks bf16 code. The three are optional
  // The oldest records lack these two.
  std::string abiflags = {};     // of `python`: "t" for a free-threaded one
  SymbolVersions versions = {};  // every symbol version that it needs, by library
  // Those of `gpu_archs` for which some file has only PTX. It is absent where `gpu_archs` is empty, and where an older
  // release has taken `gpu_archs` from the flags and not from the library.
  std::optional<Strings> ptx_only = {};

  bool operator==(const Needs&) const = default;
};

// What the hook compares with a request to compile, before it answers that with the build. Checksums are written
// "SIZE:CRC32", the latter in hex.
struct Fingerprint {
  std::string name;        // `jit_name`; empty for an op from DeepSpeed, which has only `folder` and `files`
  std::string folder;      // where the first source, or DeepSpeed, was
  Strings sources;         // the checksum of each,
  Strings source_folders;  // and its folder, relative to `folder`
  std::map<std::string, std::string> files;     // the op's other files, relative to `folder`
  std::map<std::string, std::string> included;  // only where there is no lookups.json: those found through -I or -L
  Strings cxx_flags;
  Strings nvcc_flags;
  Strings link_flags;
  // Only a call's record has the rest, and older ones lack it.
  std::string extension_name = {};  // TORCH_EXTENSION_NAME, or "-" if none of the op's own files has that word
  Strings compiler = {};            // `Compiler::torchs_choice`, and then the arguments in CXX
  Strings nvcc_variables = {};      // the flags of NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS
  std::string call = {};            // for a build by `run`, which has no manifest: `LiveCall::key`
  std::string search = {};          // and `LiveCall::search_key`

  bool operator==(const Fingerprint&) const = default;
};

// Puts hashes in the place of its folders and flags, as `record_text` does.
void hide_private_parts(Fingerprint& serves);

struct Record {
  std::string name;
  std::string version;
  std::string abi;
  std::string module;    // for abi = "python"
  std::string manifest;  // empty for the bundled one
  std::string build;     // a folder under builds/
  std::string library;   // a file in that
  Checksum checksum;
  int64_t published_ns = 0;
  Needs needs;
  Strings backends;
  bool cuda_left_out = false;  // the op has a CUDA backend, and this build is without it
  Strings operators;
  Strings namespaces;    // those that it defines with TORCH_LIBRARY, which no other library then may
  Strings dependencies;  // libraries that it needs and torch does not load
  Strings tested_on;
  // These keys are optional.
  Strings preloads = {};                        // ops whose symbols it uses, to be opened globally before it
  std::optional<Fingerprint> fingerprint = {};  // its key is `serves`
  std::optional<Checksum> on_load = {};         // of the build's on_load.py, if it has one
  Strings inherited = {};                       // those of `operators` that come from a library which it links
  bool skipped_checks = false;                  // it was built with --no-check, or with no Python to run its check
  bool is_dispensable = false;                  // as in Op; its key is `dispensable`

  std::string import_name = {};    // `import` finds the op by this dotted name
  std::string jit_package = {};    // the package whose call it answers
  std::string built_on = {};       // the version of glibc on the machine that built it
  Strings installed_folders = {};  // see `installed_folders` in variants.hpp
  Strings outdates = {};           // the op's other builds whose sources had changed when this one was published
  std::string unknown_input = {};  // as in StepInputs. Such a build is never up to date, and the hook does not serve it

  // These are no keys.
  std::string stored_as = {};     // the name of its file, if the record was read from a prefix
  std::string why_outdated = {};  // see variants.hpp

  // `run` has built it for a call, so no manifest has it.
  bool is_live_call() const { return fingerprint && !fingerprint->call.empty(); }

  // Whether its user can mend its code, as `Origin::is_users_own` said when it was built.
  bool is_editable() const { return needs.deepspeed.empty(); }

  bool operator==(const Record&) const = default;
};

// Returns `needs`, with the entries of `Op::needs` in the fields of their names. Throws for an unknown name.
Needs with_entries(Needs needs, const std::map<std::string, std::string>& entries);

// Its paths and flags are stored hidden, as support/hidden.hpp describes. `Prefix::read_records` reveals `manifest` and
// the fingerprint's `folder`, as far as this machine has them.
std::string record_text(Record record);

enum class RecordFault { none, damaged, too_new };
struct ParsedRecord {
  Record record;
  RecordFault fault = RecordFault::none;
};
ParsedRecord parse_record(std::string_view text);

// These serve the records of entries too. `read` gets JSON of our schema, and returns whether that is whole. It may
// throw a Json::exception instead, as the functions that read do.
RecordFault read_stored_record(std::string_view text, const std::function<bool(const Json&)>& read);
Json needs_json(const Needs& needs);
Needs read_needs(const Json& json);
void to_json(Json& json, const Checksum& checksum);
void from_json(const Json& json, Checksum& checksum);

// Builds for the same machines have the same one, whatever C and C++ libraries they need. It names the record's file.
std::string variant_name(const Record& record);

// For people: "torch 2.16.0, AVX2, CUDA 13.0 9.0+PTX".
std::string describe_variant(const Record& record);

// libopsbuild_<op>.so.<major>: the SONAME, and the link in lib/.
std::string soname(const std::string& name, const std::string& version);

}  // namespace opsbuild
