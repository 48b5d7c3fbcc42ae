// The code that every bundled op links, as one translation unit. Each of these files spends most of its compile time
// on the same standard headers, so together they take 0.6 of the time that they take apart.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "kernels/common/error.cpp"
#include "kernels/cpu/isa.cpp"
#include "ops/common/group.cpp"
#include "ops/common/operand.cpp"
// NOLINTEND(bugprone-suspicious-include)
