// What is known of one error, and the ways in which the changes that it suggests are worded for its user.
#pragma once

#include "experiment/attempt.hpp"
#include "machine/installed.hpp"
#include "model/op.hpp"
#include "support/place.hpp"

namespace opsbuild {

struct Clue {
  const FailedWork& work;
  const Machine& machine;
  Attempt attempt;  // with the changes that have led to this error
  std::string output;
  Guess guess;
  fs::path library;  // after a load
  Deadline deadline;

  std::string error() const;
  // The failed command, and its tool. After a load that is the link, which may be empty.
  const Strings& command() const;
  Tool tool() const;

  fs::path project() const { return work.project ? work.project->root : fs::path(); }
  bool is_defined_by(DefinedBy what) const { return work.project && work.project->origin.defined_by == what; }
  bool is_own_file(const fs::path& file) const;
  // Where the error is or, if that is in a header of the system, where the op's own code leads to it.
  std::optional<Place> own_place() const;
  // The folders that the command names for headers.
  Paths include_folders() const;
  // Those that the link names, or takes a library from.
  Paths library_folders() const;

  // nvcc with the folders and macros of a C++ command, and no source; empty if there is no toolkit.
  Strings nvcc_in_place_of(const Strings& argv) const;

  // The library and release that a name seems to be from; empty if it does not look like torch's, CUDA's or Python's.
  std::string library_of(const std::string& name) const;

  // A path as the user would write it in the manifest, with its quotes.
  std::string written(const fs::path& path) const;
  Change adding(Tool to, const Strings& flags) const;
  Change setting(const std::string& name, const std::string& value) const;
  // Puts the entry first in a list such as PATH.
  Change putting_first(const std::string& name, const std::string& entry) const;
};

// What an error suggests: changes to try, in order, and what the disk alone has shown.
struct Leads {
  Changes changes = {};
  std::optional<Problem> finding = {};
};

Leads leads_from_notes(const Clue& clue);      // notes.cpp
Leads leads_for_use(const Clue& clue);         // notes.cpp
Leads leads_for_file(const Clue& clue);        // misfits.cpp
Leads leads_for_header(const Clue& clue);      // headers.cpp
Leads leads_for_name(const Clue& clue);        // names.cpp
Leads leads_for_call(const Clue& clue);        // calls.cpp
Leads leads_for_targets(const Clue& clue);     // processors.cpp
Leads leads_for_definition(const Clue& clue);  // definitions.cpp
Leads leads_for_library(const Clue& clue);     // libraries.cpp
Leads leads_for_symbol(const Clue& clue);      // symbols.cpp

}  // namespace opsbuild
