// What is known of one error, and the ways in which the changes that it suggests are worded for its user.
#pragma once

#include "experiment/attempt.hpp"
#include "machine/installed.hpp"
#include "model/op.hpp"
#include "support/place.hpp"
#include "support/runner.hpp"

namespace opsbuild {

struct Clue {
  const FailedWork& work;
  const Machine& machine;
  Attempt attempt;  // with the changes that have led to this error
  std::string output;
  Guess guess;
  fs::path library;  // after a load
  Deadline deadline;
  Runner& runner;

  std::string error() const;
  // The failed command, and its tool. After a load that is the link, which may be empty.
  const Invocation& command() const;
  Tool tool() const;

  fs::path project() const { return work.project ? work.project->root : fs::path(); }
  bool is_defined_by(DefinedBy what) const { return work.defined_by() == what; }
  bool is_own_file(const fs::path& file) const;
  // Where the error is or, if that is in a header of the system, where the op's own code leads to it.
  std::optional<Place> own_place() const;
  // The folders that the command names for headers.
  Paths include_folders() const;
  // Those that the link names, or takes a library from.
  Paths library_folders() const;

  // nvcc with the folders and macros of a C++ command; empty if there is no toolkit, or it cannot take that path.
  std::optional<Invocation> nvcc_in_place_of(const Invocation& compile, const fs::path& source) const;

  // A path as the user would write it: relative to the project, if it lies in that.
  std::string written(const fs::path& path) const;
  Change including(const std::string& header) const;
  // Puts the entry first in a list such as PATH.
  Change putting_first(const std::string& name, const std::string& entry) const;
};

Change adding(Tool to, const Strings& flags);
Change editing(const Edit& edit, const Fix& fix);

// Empty if the file is unreadable or huge.
std::string source_text(const fs::path& file);
long count_word(std::string_view text, std::string_view word);
// The macros that the text's #if lines ask about, in their order, apart from the compiler's own.
Strings macros_tested_in(const std::string& text);

// What an error suggests: changes to try, in order, and what the disk alone has shown.
struct Leads {
  Changes changes = {};
  std::optional<Finding> finding = {};
};

// A name that was not declared, and the likeliest headers for it: the standard ones, and those in `folders`.
struct Undeclared {
  std::string name = {};
  bool is_standard = false;
  Strings headers = {};
};
Undeclared find_undeclared(const Clue& clue, const Paths& folders);

Leads leads_from_notes(const Clue& clue);      // notes.cpp
Leads leads_for_header(const Clue& clue);      // headers.cpp
Leads leads_for_undeclared(const Clue& clue);  // undeclared.cpp
Leads leads_for_targets(const Clue& clue);     // processors.cpp
Leads leads_for_library(const Clue& clue);     // libraries.cpp
Leads leads_for_source(const Clue& clue);      // symbols.cpp
Leads leads_for_symbol(const Clue& clue);      // symbols.cpp

}  // namespace opsbuild
