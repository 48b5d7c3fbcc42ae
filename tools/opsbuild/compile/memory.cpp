#include "compile/memory.hpp"

#include "model/gpu_code.hpp"

namespace opsbuild {
namespace {

constexpr uint64_t kMiB = 1 << 20;

}  // namespace

uint64_t memory_for_compilers(const Resources& resources) {
  constexpr uint64_t kLoadTestBytes = 700 * kMiB;  // torch is imported while the compilers run
  // A twentieth is for what they take between two measurements.
  return (resources.memory_bytes - std::min(resources.memory_bytes, kLoadTestBytes)) / 20 * 19;
}

int most_jobs(const Resources& resources, int asked) {
  if (asked > 0) return asked;
  return static_cast<int>(
      std::clamp<uint64_t>(memory_for_compilers(resources) / first_guess_bytes(false), 1, resources.cores));
}

uint64_t first_guess_bytes(bool may_include_aten) {
  return (may_include_aten ? 900 : 300) * kMiB;  // with lean headers, most of the corpus takes 650 to 1100
}

int compilers_at_once(const Invocation& command, int cores) {
  const std::string threads = command.last(Role::threads).value_or("");
  if (!search("^[0-9]{1,4}$", threads)) return 1;
  const int asked = std::stoi(threads);
  return std::max(1, std::min(asked == 0 ? cores : asked, static_cast<int>(archs_in(command).size())));
}

}  // namespace opsbuild
