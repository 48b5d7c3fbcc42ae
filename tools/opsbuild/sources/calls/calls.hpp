// Reads the calls to torch.utils.cpp_extension that _jit/notes.py has noted, as ops. `run` builds such an op at once,
// and `capture` writes it into a manifest.
//
// Each call is a folder with call.json and a copy of each source.
#pragma once

#include "sources/source.hpp"

namespace opsbuild {

// For `run`, while the program waits. Its files are taken where they lie, and inline text is kept under `texts`. The
// caller gives the op its name.
Op read_live_call(const fs::path& notes, const fs::path& texts);

// For `capture`, after the program has ended. `calls` holds the folders, and no op gets a name in `taken`.
//
// A source that was only text, has changed or gone since the call, or lay in torch's cache, is taken from its copy. Its
// path is then inside `calls`, as NUMBER/NAME: its place among the op's sources, and its own file name.
Catalog read_captured_calls(const fs::path& calls, Strings taken);

// torch takes any name for a call, and an op's must be an identifier that is not taken.
std::string free_op_name(std::string stem, const Strings& taken);

}  // namespace opsbuild
