// The second half of the contract for a source of ops: tracing a published build back to it.
//
// A prefix may hold builds from any source, and `report`, `verify` and `pack` judge them all, whichever source the
// command was given. So a History works from the records and from files, and never runs a program.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "prefix/fit.hpp"
#include "prefix/prefix.hpp"
#include "prefix/staleness.hpp"
#include "support/quoting.hpp"

namespace opsbuild {

struct Trace {
  const Op* op = nullptr;  // as its source defines it today, if that is here; it lives as long as the History
  bool is_orphan = false;  // its source is here, and no longer has the op
};

// A manifest's path as a word of a command. A record does not reveal it on a machine that lacks the file.
inline std::string manifest_in_command(const std::string& path) {
  return has_hidden_name(path) ? "MANIFEST" : shell_quote(path);
}

class History {
 public:
  virtual ~History() = default;

  virtual Trace trace(const Record& record) = 0;

  // The command that builds the op again, less `NamedPrefix::options`. `op` may be null, and `newest` empty.
  virtual std::string rebuild_command(const std::string& name, const Op* op, const Record& newest,
                                      const Host& host) const = 0;

  // What the build is compared with to see whether it is stale; empty if there is nothing. `op` may be null.
  virtual std::optional<Today> today(const Record& record, const Op* op) const = 0;

  // Why the bundled op that the prefix has in place of `name` would not be served here. `options` ends the fix.
  virtual std::optional<Problem> substitute_misfit(const std::string& /*name*/, const Substitute& /*substitute*/,
                                                   const Host& /*host*/, const std::string& /*options*/) const {
    return std::nullopt;
  }
};

// One History for each source.
class Histories {
 public:
  Histories(const Prefix& prefix, const Platform& platform);

  // An op's name says which source it is from, or else its newest record, which may be empty.
  History& of(const std::string& op, const Record& newest = {}) const;

 private:
  std::unique_ptr<History> manifests_;
  std::unique_ptr<History> calls_;
  std::unique_ptr<History> kernels_;
  std::unique_ptr<History> deepspeed_;
};

}  // namespace opsbuild
