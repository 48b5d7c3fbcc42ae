#include "compile/memory.hpp"

#include "model/gpu_code.hpp"

namespace opsbuild {
namespace {

constexpr uint64_t kMiB = 1 << 20;

uint64_t bytes_for(Headers headers) {
  return (headers == Headers::aten ? 2500 : 700) * kMiB;
}

}  // namespace

int weight_of(Headers headers) {
  return static_cast<int>((bytes_for(headers) - 1) / bytes_for(Headers::stable)) + 1;
}

int compilers_that_fit(const Resources& resources, Headers headers) {
  constexpr uint64_t kLoadTestBytes = 700 * kMiB;  // torch is imported while the compilers run
  const uint64_t room = resources.memory_bytes - std::min(resources.memory_bytes, kLoadTestBytes);
  return static_cast<int>(std::clamp<uint64_t>(room / bytes_for(headers), 1, 1 << 16));
}

int compilers_at_once(const Invocation& command, const Resources& resources) {
  const std::string threads = command.last(Role::threads).value_or("");
  if (!search("^[0-9]{1,4}$", threads)) return 1;
  const int asked = std::stoi(threads);
  return std::max(1, std::min(asked == 0 ? resources.cores : asked, static_cast<int>(archs_in(command).size())));
}

}  // namespace opsbuild
