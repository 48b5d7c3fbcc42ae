// What single flags of a compiler mean.
#pragma once

#include <optional>
#include <string>

#include "support/text.hpp"

namespace opsbuild {

// Where in `flag` the path of a folder to search begins, as after -I or -isystem, or 0 if `previous` is such an option.
std::optional<size_t> folder_in_flag(const std::string& flag, const std::string& previous);

// Whether one of the flags begins with one of the `spellings`.
bool has_option(const Strings& flags, const Strings& spellings);

// Whether the flag is a -std= that names a C++ standard before `standard`, which is a number such as 20.
bool is_older_standard(const std::string& flag, int standard);

// Whether nvcc's flags make code that needs a device link.
bool makes_relocatable_device_code(const Strings& nvcc_flags);

}  // namespace opsbuild
