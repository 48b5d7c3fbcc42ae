#include "lean/idle_bodies.hpp"

#include "lean/expectation.hpp"
#include "lean/gpu_uses.hpp"

namespace opsbuild {
namespace {

// Whether it is an inline function whose body the compiler needs only in order to make its code. An `extern inline` one
// does not count, since the compiler may learn from its body and then call another copy.
bool needs_body_only_to_run(const Declaration& function, const ReadFile& file) {
  if (function.body == 0 || function.must_stay || file.declarations.spaces[function.space].is_standard) return false;
  const Syntax& code = file.code;
  if (code[function.body + 1] == "}") return false;  // nvcc asks whether a constructor's is empty
  bool is_inline = function.is_member();
  for (size_t at = function.begin; at < function.body; ++at) {
    if (is_one_of(code[at], {"constexpr", "consteval", "auto", "extern", "gnu_inline", "__gnu_inline__"})) return false;
    // The tripwire would not find the name in `void (*name)(int)`.
    if (code[at] == ")" && at > function.parameters + 1 && is_one_of(code[at + 1], {"(", "["})) return false;
    is_inline |= code[at] == "inline";
  }
  return is_inline && !file.is_in_template(function);
}

}  // namespace

std::vector<bool> find_idle_bodies(const ReadFile& file, Bodies bodies, Closure& closure) {
  const std::vector<Declaration>& all = file.declarations.list;
  if (bodies == Bodies::all) return std::vector<bool>(all.size());
  std::vector<bool> is_idle = bodies == Bodies::expected ? std::vector<bool>(all.size(), true) : find_host_only(file);
  if (bodies != Bodies::for_gpu) keep_what_should_run(file, closure);
  for (size_t index = 0; index < all.size(); ++index)
    is_idle[index] = is_idle[index] && !closure.is_kept(index) && needs_body_only_to_run(all[index], file);
  return is_idle;
}

// It names each parameter, or the compiler would warn that it is unused. `__typeof__` also takes a word that is really
// a type. The endless loop does for any result type. GPU code may be shipped as PTX, which no assembler has seen, so
// there the tripwire also has an operand that nvcc refuses in the GPU's functions.
std::string tripwire_for(const Declaration& function, const Syntax& code, Bodies bodies) {
  std::string body = "{";
  const size_t end = code[function.parameters].closer;
  for (size_t at = function.parameters + 1; at < end; at = code.after_item(at)) {
    const Token& before = code[at - 1];
    const bool follows_type = before.is_word() || is_one_of(before, {"*", "&", "&&", ">"});
    if (follows_type && code[at].is_word() && !is_type_keyword(code[at]) &&
        is_one_of(code[at + 1], {",", ")", "=", "["}))
      body.append(" (void)sizeof(__typeof__(").append(code[at].text).append(")*);");
  }
  body.append(" for (;;) __asm__ __volatile__(\"").append(kTripwire);
  return body.append(bodies == Bodies::for_gpu ? R"(" : : "g"(0)); })" : R"("); })");
}

}  // namespace opsbuild
