// A flag may hold a secret, as in -DKEY=..., so what is shared has hashes in place of the values.
#pragma once

#include "invocation/invocation.hpp"

namespace opsbuild {

// The options keep their roles, so the result is parsed and compared as any flags are. A searched folder becomes a
// hidden path. Values that the library itself shows, such as its GPU architectures, are kept. The twin is
// `Invocation.hidden` in _serving/invocation.py.
Strings hidden_flags(Dialect dialect, const Strings& flags);

// For a message about `commands`: the text with "***" for the value in each NAME=VALUE that a macro or an unknown
// option has, there or in a variable such as CXXFLAGS. A value of under six characters is a setting, and stays.
std::string without_values(std::string text, const std::vector<Strings>& commands = {});

}  // namespace opsbuild
