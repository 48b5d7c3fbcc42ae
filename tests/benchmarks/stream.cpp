// The memory traffic of an optimizer step with none of its arithmetic: a gradient is read, and a parameter and its one
// or two states are read and written back.
#include <cstdint>

namespace {

constexpr int64_t kLineBytes = 64;
using Line = uint32_t __attribute__((vector_size(kLineBytes), aligned(1)));

struct Arrays {
  Line* param;
  const Line* grad;
  Line* first_state;
  Line* second_state;  // may be null
  int64_t param_lines;
};

}  // namespace

// Each line of a parameter has `state_lines` of each state: 1 for fp32, 2 for 16 bits. `zero` must be 0. The compiler
// cannot know that, so it keeps every access although no value changes.
extern "C" void stream(const Arrays* all, int count, int state_lines, uint32_t zero, [[maybe_unused]] int threads) {
#pragma omp parallel num_threads(threads)
  for (int tensor = 0; tensor < count; ++tensor) {
    const Arrays arrays = all[tensor];
#pragma omp for schedule(static) nowait
    for (int64_t line = 0; line < arrays.param_lines; ++line) {
      const Line nothing = arrays.grad[line] & zero;
      arrays.param[line] ^= nothing;
      for (int64_t state = line * state_lines; state < (line + 1) * state_lines; ++state) {
        arrays.first_state[state] ^= nothing;
        if (arrays.second_state != nullptr) arrays.second_state[state] ^= nothing;
      }
    }
  }
}
