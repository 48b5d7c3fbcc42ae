#include "invocation/meaning.hpp"

#include <map>

namespace opsbuild {

std::optional<Option> older_standard(const Invocation& invocation, int standard) {
  static const std::map<std::string, int> kYears = {{"98", 3},  {"03", 3},  {"0x", 11}, {"11", 11},
                                                    {"1y", 14}, {"14", 14}, {"1z", 17}, {"17", 17}};
  const std::vector<Option> given = invocation.options(Role::standard);
  if (given.empty() || !has_text(given.back().value, "++")) return std::nullopt;
  const auto year = kYears.find(given.back().value.substr(given.back().value.rfind("++") + 2));
  return year != kYears.end() && year->second < standard ? std::optional(given.back()) : std::nullopt;
}

Invocation with_standard(const Invocation& invocation, int standard) {
  return invocation.rewritten([&](Option& option) {
    if (option.role == Role::standard)
      option.value = (option.value.starts_with("gnu") ? "gnu++" : "c++") + std::to_string(standard);
    return true;
  });
}

Strings instruction_set_flags(const Invocation& invocation) {
  Strings flags;
  for (const std::string& value : invocation.values(Role::cpu)) flags.push_back("-m" + value);
  return flags;
}

bool follows_this_cpu(const Invocation& invocation) {
  return has_text(join(invocation.values(Role::cpu), " "), "=native");
}

Invocation without_native_cpu(const Invocation& invocation) {
  return invocation.rewritten(
      [](const Option& option) { return option.role != Role::cpu || !has_text(option.value, "=native"); });
}

bool makes_relocatable_device_code(const Invocation& invocation) {
  return invocation.has(Role::device_compile) || invocation.last(Role::relocatable) == "true";
}

Invocation without_own_phase(const Invocation& nvcc) {
  return nvcc.has(Role::device_compile) ? nvcc.without(Role::device_compile).with({"-rdc=true"}) : nvcc;
}

bool only_preprocesses(const Invocation& invocation) {
  const std::vector<Option> phases = invocation.options(Role::other_phase);
  return phases.size() == 1 && has_item(Strings{"-E", "--preprocess"}, spelled(phases[0]));
}

bool uses_clangs_precompiled_header(const Invocation& invocation) {
  return std::ranges::any_of(invocation.options(),
                             [](const Option& option) { return has_text(spelled(option), "include-pch"); });
}

bool makes_debug_information(const Invocation& invocation) {
  return invocation.last(Role::debug).value_or("0") != "0";
}

Invocation with_string_abi(const Invocation& invocation, bool is_cxx11) {
  const std::string name = "_GLIBCXX_USE_CXX11_ABI";
  return invocation.rewritten([&](Option& option) {
    if (option.role == Role::define && macro_name(option.value) == name && (option.value == name + "=0") == is_cxx11)
      option.value = name + (is_cxx11 ? "=1" : "=0");
    return true;
  });
}

Invocation with_wrapping_pointers(const Invocation& invocation) {
  if (!invocation.has(Role::wrapping) || invocation.has(Role::overflow)) return invocation;
  return invocation.without(Role::wrapping).with({"-fno-strict-overflow"});
}

std::string macro_name(const std::string& define) {
  return define.substr(0, define.find_first_of("=("));
}

std::string spelled(const Option& option) {
  return join(option.words(), " ");
}

}  // namespace opsbuild
