#include "lean/idle_bodies.hpp"

#include "lean/expectation.hpp"

namespace opsbuild {
namespace {

// Such as `__global__`, which the preprocessor has made `__attribute__((global))`.
bool is_cudas_attribute(size_t at, const Syntax& code) {
  return is_one_of(code[at], {"global", "device", "constant", "managed"}) && code[at - 1] == "(" && code[at - 2] == "(";
}

// The host's code decides which instances of a kernel's template, and which of the GPU's variables, are compiled for
// the GPU. So a body that could name either has an effect there too. Returns the index of the first such declaration.
size_t first_kernel_or_gpu_variable(const ReadFile& file) {
  const std::vector<Declaration>& all = file.declarations.list;
  for (size_t index = 0; index < all.size(); ++index) {
    const bool may_be_variable = all[index].form != Form::function && file.code[all[index].begin].is_in_library;
    bool is_one = false;
    file.declarations.for_each_own_token(index, [&](size_t at) {
      is_one |= (may_be_variable || file.code[at] == "global") && is_cudas_attribute(at, file.code);
    });
    if (is_one) return index;
  }
  return all.size();
}

bool is_in_template(const Declaration& declaration, const ReadFile& file) {
  for (const Declaration* each = &declaration;; each = &file.declarations.list[each->owner]) {
    for (size_t at = each->begin; at < each->name.last_at; ++at) {
      if (file.code[at] == "template" && file.code[at + 2] != ">") return true;
    }
    if (!each->is_member()) return false;
  }
}

// Whether it is an inline function for the host alone, whose body the compiler needs only in order to make its code.
// An `extern inline` one does not count, since the compiler may learn from its body and then call another copy.
bool needs_body_only_to_run(const Declaration& function, const ReadFile& file) {
  if (function.body == 0 || function.must_stay || file.declarations.spaces[function.space].is_standard) return false;
  bool is_inline = function.is_member();
  for (size_t at = function.begin; at < function.body; ++at) {
    if (is_one_of(file.code[at], {"constexpr", "consteval", "auto", "extern"})) return false;
    is_inline |= file.code[at] == "inline";
  }
  if (!is_inline || is_in_template(function, file)) return false;
  for (size_t at = function.begin; at < function.end; ++at) {
    if (is_cudas_attribute(at, file.code)) return false;
  }
  return true;
}

}  // namespace

std::vector<bool> find_idle_bodies(const ReadFile& file, Bodies bodies) {
  const std::vector<Declaration>& all = file.declarations.list;
  std::vector<bool> is_idle(all.size());
  if (bodies == Bodies::all) return is_idle;
  const std::vector<bool> may_run = bodies == Bodies::expected ? expected_to_run(file) : is_idle;
  const size_t end = first_kernel_or_gpu_variable(file);
  for (size_t index = 0; index < end; ++index)
    is_idle[index] = !may_run[index] && needs_body_only_to_run(all[index], file);
  return is_idle;
}

// It names each parameter, or the compiler would warn that it is unused. `__typeof__` also takes a word that is really
// a type. The endless loop does for any result type.
std::string tripwire_for(const Declaration& function, const Syntax& code) {
  std::string body = "{";
  const size_t end = code[function.parameters].closer;
  for (size_t at = function.parameters + 1; at < end; at = code[at + 1] == "*" ? at + 1 : code.after_item(at)) {
    const Token& before = code[at - 1];
    const bool follows_type = before.is_word() || is_one_of(before, {"*", "&", "&&", ">"});
    if (follows_type && code[at].is_word() && !is_type_keyword(code[at]) &&
        is_one_of(code[at + 1], {",", ")", "=", "["}))
      body.append(" (void)sizeof(__typeof__(").append(code[at].text).append(")*);");
  }
  return body.append(" for (;;) __asm__ __volatile__(\"").append(kTripwire).append("\"); }");
}

}  // namespace opsbuild
