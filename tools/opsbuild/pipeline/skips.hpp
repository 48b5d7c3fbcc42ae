// The rule that says whether a skipped op, or skipped CUDA code, makes a build fail. docs/commands.md states it.
#pragma once

#include <vector>

#include "pipeline/resolve.hpp"

namespace opsbuild {

enum class Strictness { usual, strict };

struct Skip {
  Problem problem;  // it names all that its cause holds back
  bool fails = false;
};

std::vector<Skip> find_skips(const Plan& plan, const Request& request, Strictness strictness);

}  // namespace opsbuild
