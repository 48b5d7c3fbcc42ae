// Two tables of what tools print and what it means: one for compilers and linkers, and one for loading a library.
// tests/data/compiler_outputs.txt and loader_outputs.txt hold real output for every row.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/failed_work.hpp"

namespace opsbuild {

// In the texts, {1} is a group of the pattern, and {name} is one of the Facts.
struct Diagnosis {
  Kind kind;
  const char* pattern;  // POSIX extended, tried on each line
  const char* cause;
  const char* advice;
  Trust trust = Trust::all;
  // The rest of the Fix, and a Rewrite.
  struct {
    Action action = Action::none;
    const char* value = "";
  } change = {};
  struct {
    const char* old_text = "";
    const char* new_text = "";
    const char* header = "";
    Meaning meaning = Meaning::may_change;
    const char* caller = "";
  } rewrite = {};
};

using Facts = std::map<std::string, std::string>;

// In each table the first row that matches wins, so causes stand above their symptoms.
std::span<const Diagnosis> compile_diagnoses();
std::span<const Diagnosis> load_diagnoses();

std::optional<Guess> match_diagnosis(std::span<const Diagnosis> table, std::string_view output, const Facts& facts);

}  // namespace opsbuild
