// The layout of a prefix, and reading it. Nothing here writes or locks.
//
//   .opsbuild-prefix                 marks the folder as a prefix
//   report.txt, report.json          public
//   lib/libopsbuild_<op>.so.<major>  public: a link to the newest build
//   builds/<op>-<hash>/              immutable, named by its content: the library, and the files of inputs.hpp
//   records/<op>/<variant>.json      points at a build; replaced by rename
//   entries/                         what other tools have compiled: see entry.hpp
//   failures/<op>.json               the last attempt, if it failed; older releases put <op>.log beside it
//   substitutes/<op>.json            names the bundled op that DeepSpeed gets in place of this one
//   harvests/<accelerator>.json      what DeepSpeed's builders last said; it only saves time
//   retired/<op>-<hash>              says that the build has been unused since its folder's modification time
//   staging/                         builds on their way in, each laid out as a prefix of its own
//
// No file lists the others and none holds the prefix's own path, so prefixes can be moved and merged. None holds a
// variable's value or the name of a folder of the builder's either: see support/hidden.hpp.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "prefix/record.hpp"
#include "support/error.hpp"
#include "support/json.hpp"

namespace opsbuild {

// How the names of DeepSpeed's ops begin. No manifest's op can have such a name.
inline constexpr const char* kDeepSpeedOps = "deepspeed.";

struct Failure {
  Problem problem;
  fs::path log;          // empty unless this user has it
  bool is_skip = false;  // the machine lacked something, and the build went on without this op
};

struct Substitute {
  std::string op;         // the bundled one
  std::string deepspeed;  // the version that it was set up for
};

struct OpRecords {
  std::vector<Record> records;  // the newest first
  Paths damaged;
  Paths too_new;
  std::optional<Problem> unreadable;  // this user may not look

  bool empty() const { return records.empty() && damaged.empty() && too_new.empty() && !unreadable; }
  bool operator==(const OpRecords&) const = default;
};

class Prefix {
 public:
  explicit Prefix(fs::path root) : root_(std::move(root)) {}

  const fs::path& root() const { return root_; }
  fs::path builds() const { return root_ / "builds"; }
  fs::path entries() const { return root_ / "entries"; }
  fs::path mark() const { return root_ / ".opsbuild-prefix"; }
  fs::path retired() const { return root_ / "retired"; }
  fs::path staging() const { return root_ / "staging"; }
  fs::path builder_notes() const { return root_.empty() ? root_ : root_ / "harvests"; }
  fs::path substitute_file(const std::string& op) const { return root_ / "substitutes" / (op + ".json"); }
  fs::path records_of(const std::string& op) const { return root_ / "records" / op; }
  fs::path failure_file(const std::string& op) const { return root_ / "failures" / (op + ".json"); }
  fs::path failure_log(const std::string& op) const { return root_ / "failures" / (op + ".log"); }

  fs::path folder(const Record& record) const { return builds() / record.build; }
  fs::path library(const Record& record) const { return folder(record) / record.library; }
  fs::path record_file(const Record& record) const {
    return records_of(record.name) / ((record.stored_as.empty() ? variant_name(record) : record.stored_as) + ".json");
  }
  fs::path link(const Record& record) const { return root_ / "lib" / soname(record.name, record.version); }

  // Those with a record, a substitute or a failure, sorted.
  Strings ops() const;
  // Set if this user may not list the ops, and then there seem to be none.
  std::optional<Problem> unreadable() const;
  OpRecords read_records(const std::string& op) const;
  std::optional<Failure> read_failure(const std::string& op) const;
  std::optional<Substitute> read_substitute(const std::string& op) const;

  // How the files that a load opens differ from what was published, as a clause; empty if they do not.
  std::string damage(const Record& record) const;

 private:
  fs::path root_;  // empty where no prefix could be found, and then it holds nothing
};

// How the file differs from what was published, as a clause; empty if it does not.
std::string file_damage(const fs::path& file, const Checksum& published);

// Whether this user may not list the folder.
bool is_denied(const fs::path& folder);
Problem may_not_read(const fs::path& path, const fs::path& root);

// DeepSpeed's answer, in one of the `builder_notes`. It is null unless this machine has all the folders that it names.
Json read_builder_note(const fs::path& file);
std::string builder_note_text(const Json& answer);

// A prefix as the user has named it.
struct NamedPrefix {
  Prefix prefix;
  std::string
      options;  // what a command in a hint needs so as to mean the same prefix and torch; it begins with a space
};

}  // namespace opsbuild
