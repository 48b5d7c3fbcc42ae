// Turns a compiler's or a linker's output into its first real error and, where we know it, the cause and the fix.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "diagnose/diagnoses.hpp"
#include "model/machine.hpp"

namespace opsbuild {

// A project's own `lerp` clashes with that of C++20.
inline constexpr const char* kOwnLerpError =
    "error: .*\\blerp\\(.*(conflicts|ambiguous)|function \"lerp\" (has already been|matches)";

// What the table of load failures may mention.
Facts platform_facts(const Platform& platform);

// The same, and what the table of compile errors may mention too. The tools may be ones that a probe is still testing.
Facts toolchain_facts(const Platform& platform, const Compiler& compiler, const Toolkit& toolkit,
                      const fs::path& build_dir);

std::optional<Guess> diagnose_output(std::string_view output, const Facts& facts);

// What the table says of a library that the linker would not find, for a build that has not started.
Guess diagnose_missing_library(const std::string& name, const Machine& machine);

bool states_error(const std::string& line);

// The first line that states an error, past warnings, notes and include chains; else the last line.
std::string first_error(std::string_view output);

// That line, with the source excerpt that the compiler put under it.
std::string first_error_in_context(std::string_view output);

}  // namespace opsbuild
