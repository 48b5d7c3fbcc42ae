// Compiles and links the candidates, and finds what each was made from.
#pragma once

#include "build/candidate.hpp"
#include "compile/workplace.hpp"

namespace opsbuild {

// Sets each candidate's inputs, or its failure and log. Returns the warnings of repairs.
std::vector<Problem> compile_candidates(std::vector<Candidate>& candidates, Workplace& place);

}  // namespace opsbuild
