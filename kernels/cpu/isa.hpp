// Chooses the instruction set that the CPU kernels run with.
#pragma once

#include <cstdint>

namespace opsbuild {

enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512 };

// The best that this CPU has, capped by OPSBUILD_CPU_ISA as it was at the first call. Throws if that names none.
Isa active_isa();

// As OPSBUILD_CPU_ISA spells it.
const char* name_of(Isa isa);

}  // namespace opsbuild
