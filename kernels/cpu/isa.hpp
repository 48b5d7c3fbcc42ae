// Chooses the instruction set that the CPU kernels run with.
#pragma once

#include <cstdint>

namespace opsbuild {

enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512 };

// Returns the best instruction set that this CPU has, capped by the variable OPSBUILD_CPU_ISA as it was at the first
// call. Throws if the variable is set to an unknown name.
Isa active_isa();

// Returns the name of `isa`, as OPSBUILD_CPU_ISA spells it.
const char* name_of(Isa isa);

}  // namespace opsbuild
