// <math.h> without the global `lerp` that libstdc++ has added to it in C++20. std::lerp stays.
//
// NVIDIA's helper_math.h, which many projects have copied, defines a global lerp of its own.
#include <cmath>

namespace std {
struct opsbuild_in_place_of_lerp;
}  // namespace std

#pragma push_macro("lerp")
#undef lerp
#define lerp opsbuild_in_place_of_lerp  // NOLINT(readability-identifier-naming)
#include_next <math.h>
#pragma pop_macro("lerp")
