// One start of a program that tools/front has handed over, and what every lean step does with such a call.
#pragma once

#include <unistd.h>

#include "invocation/invocation.hpp"
#include "lean/idle_bodies.hpp"
#include "support/files.hpp"

namespace opsbuild {

// The variables with which a compile step instructs its calls.
inline constexpr const char* kLeanProgram = "OPSBUILD_LEAN";
inline constexpr const char* kLeanFolders = "OPSBUILD_LEAN_FOLDERS";
// Empty for nvcc, which asks for the preprocessor itself.
inline constexpr const char* kLeanSource = "OPSBUILD_LEAN_SOURCE";
// A file to create if the guess of bodies is wrong. Without it there is no guess.
inline constexpr const char* kLeanWrongGuess = "OPSBUILD_LEAN_WRONG_GUESS";

// Each status is as `waitpid` gives it.
struct LeanCall {
  std::string path;
  Strings words;  // from the program's own name on

  int run(int output = STDOUT_FILENO, int errors = STDERR_FILENO) const;
  int run_with_errors_in(const fs::path& file) const;

  // These are for a call of GCC or Clang.
  Invocation command() const;
  bool is_clang() const;
  LeanCall with_larger_heap() const;
  // Runs the preprocessor, and makes lean what it has written to a file or would print.
  int preprocess(Bodies bodies) const;
};

// Nothing is left out of any other text.
bool reads_aten(std::string_view preprocessed);

std::string lean_text(std::string_view preprocessed, Bodies bodies);

// Whether the compile that printed those errors needed a body that was left out. If so, the step's file says so too.
bool note_wrong_guess(const fs::path& errors);

}  // namespace opsbuild
