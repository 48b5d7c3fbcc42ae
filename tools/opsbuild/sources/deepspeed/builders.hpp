// Asks the installed DeepSpeed's op builders what they would compile, through _deepspeed/read_builders.py.
//
// Asking imports torch and DeepSpeed, which takes seconds. So the answer is kept in the prefix, with a hash of all that
// it depends on, and is used again while that hash stays the same.
#pragma once

#include <string>

#include "sources/source.hpp"

namespace opsbuild {

// `accelerator` is "cuda" or "cpu". Throws if DeepSpeed cannot be imported.
std::vector<Op> read_builders(const std::string& accelerator, const SourceContext& context);

// The ops of the answers that are kept for this DeepSpeed, whatever the question was. It runs nothing.
std::vector<Op> kept_builder_ops(const Prefix& prefix, const DeepSpeed& deepspeed);

}  // namespace opsbuild
