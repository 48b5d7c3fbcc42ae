// Finds the fix for a failure by repeating it with one thing changed.
//
// First come the changes that the error suggests (clue.hpp). One that only gets past the error is kept, and the next
// error is treated in the same way. Then come the flags, variables and tools in general (suspects.hpp). Flags and
// variables are taken away all at once, so that one run clears them all; if that cures the failure, halving finds the
// one at fault. A cure counts only if the unchanged step still fails.
#pragma once

#include "model/failed_work.hpp"
#include "model/machine.hpp"
#include "support/clock.hpp"
#include "support/runner.hpp"

namespace opsbuild {

enum class Diagnose { by_experiment, by_wording };

// The cause begins with `work.error`. Takes at most 60 s or three times the failed step, whichever is longer.
Problem investigate(const FailedWork& work, const Machine& machine, Runner& runner = real_runner(),
                    const Clock& clock = real_clock());

// Prints the error at once, and the rest when it is known. `context` goes before the cause, as in `Problem::after`.
// The caller ends the message with `end_error`.
Problem investigate_aloud(const FailedWork& work, const Machine& machine, const std::string& context);

// Replaces the problem of a compiler whose test has failed, or with `toolkit_too` that of the CUDA toolkit.
void investigate_probes(Machine& machine, bool toolkit_too);

}  // namespace opsbuild
