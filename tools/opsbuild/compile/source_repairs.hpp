// `run --repair`: compiles the files that have failed from a private copy of their project, with edits that keep the
// meaning (experiment/safe_edits.hpp).
//
// The compile itself is the experiment. An #include after which a file has the same error is taken back; any other
// edit is kept, and the next error is treated in the same way. The copy lasts as long as the session, so an edited
// header serves the files that fail later, and the saved diff is the whole project's.
#pragma once

#include "compile/libraries.hpp"

namespace opsbuild {

// Replaces the entry in `place.made`, and the object, of each failed compile for which there is such an edit.
void repair_sources(const std::vector<Order>& orders, Workplace& place);

// Which of `files` have an edited copy in that folder, which is `CompileOptions::repairs`. No compile may be under way.
Strings edited_among(const Strings& files, const fs::path& repairs);

}  // namespace opsbuild
