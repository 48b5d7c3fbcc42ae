// Turns a compiler's or a linker's output into its first real error and, where we know it, the cause and the fix.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "diagnose/diagnoses.hpp"
#include "machine/machine.hpp"

namespace opsbuild {

// What the tables may mention. `compiler` stands apart because it may be one that is still on trial.
Facts machine_facts(const Machine& machine, const Compiler& compiler, const fs::path& build_dir);

std::optional<Problem> diagnose_output(std::string_view output, const Facts& facts);

bool states_error(const std::string& line);

// The first line that states an error, past warnings, notes and include chains; else the last line.
std::string first_error(std::string_view output);

// That line, with the source excerpt that the compiler put under it.
std::string first_error_in_context(std::string_view output);

}  // namespace opsbuild
