// Reads the calls to torch.utils.cpp_extension that _jit/capture.py has noted, as ops.
#pragma once

#include "sources/source.hpp"

namespace opsbuild {

// `calls` has a folder for each distinct call, with call.json and a copy of each source. No op gets a name in `taken`.
//
// A source that was only text, has changed or gone since the call, or lay in torch's cache, is taken from its copy. Its
// path is then inside `calls`, as NUMBER/NAME: its place among the op's sources, and its own file name.
Catalog read_captured_calls(const fs::path& calls, Strings taken);

}  // namespace opsbuild
