#include "model/fix.hpp"

#include <fmt/format.h>

#include "support/json.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// {items} are the values as a manifest has them, and {words} the same for a shell.
struct Wording {
  Action action;
  const char* in_manifest;
  const char* otherwise;
  const char* in_jit_call = nullptr;  // torch's `load` reads neither CXXFLAGS nor LDFLAGS
  const char* in_setup_py = nullptr;
};

constexpr Wording kWordings[] = {
    {Action::none, "", ""},
    {Action::add_cxx_flags, "add {items} to the op's cxx_flags", "add {words} to the variable CXXFLAGS",
     "add {items} to the call's extra_cflags", "add {words} to the project's extra_compile_args"},
    {Action::add_nvcc_flags, "add {items} to the op's nvcc_flags", "add {words} to the variable NVCC_APPEND_FLAGS"},
    {Action::add_link_flags, "add {items} to the op's link_flags", "add {words} to the variable LDFLAGS",
     "add {items} to the call's extra_ldflags"},
    {Action::remove_flags, "remove {words} from the op's {key}", "remove {words} from the project's flags"},
    {Action::add_include_folder, "add {items} to the op's include_dirs", "add {words} to the variable CPATH"},
    {Action::add_library_folder, "add its folder to link_flags as -L", "add its folder to LDFLAGS as -L",
     "add its folder to the call's extra_ldflags as -L"},
    {Action::add_library, "add {items} to the op's libraries", "link it with -l{words}, as through LDFLAGS",
     "add \"-l{words}\" to the call's extra_ldflags"},
    {Action::add_dependency, "add dependencies = [{items}] to the op", "add its folder to the variable CPATH"},
    {Action::add_source, "add {items} to the op's {key}", "add {items} to the extension's sources"},
    {Action::add_definition, "add the file that defines it to the op's `sources`, or its library to `libraries`",
     "build it again with the source file or the library that defines it"},
    {Action::set_abi, "set abi = {items}", ""},
    {Action::set_module, "add module = {items} to the op", "rename the file to {words}.so"},
    {Action::set_lowest_arch, "set min_arch = {items} in the op's [cuda] table", ""},
    {Action::raise_cpu_level, "raise the CPU level with `--cpu x86-64-v4` or `--cpu native`",
     "add the -m flag of those instructions, or -march=native, to the compiler's flags"},
    {Action::move_to_cuda_table,
     "list the files that need CUDA in the op's [cuda] table, or its .cu files in `sources`", ""},
};

const char* pattern_for(Action action, DefinedBy defined_by) {
  const Wording& wording = *std::ranges::find(kWordings, action, &Wording::action);
  if (defined_by == DefinedBy::manifest) return wording.in_manifest;
  if (defined_by == DefinedBy::jit_call && wording.in_jit_call != nullptr) return wording.in_jit_call;
  if (defined_by == DefinedBy::setup_py && wording.in_setup_py != nullptr) return wording.in_setup_py;
  return wording.otherwise;
}

}  // namespace

std::string worded(const Fix& fix, DefinedBy defined_by) {
  // A manifest links torch's Python library through its ABI, which also brings Python's headers.
  if (fix.action == Action::add_library && fix.values == Strings{"torch_python"} && defined_by == DefinedBy::manifest)
    return worded({Action::set_abi, {"python"}, fix.advice}, defined_by);
  Strings items;
  for (const std::string& value : fix.values) items.push_back(trim(to_text(value)));
  const std::string change =
      fmt::format(fmt::runtime(pattern_for(fix.action, defined_by)),
                  fmt::arg("items", items.empty() ? "its folder" : join(items, ", ")),
                  fmt::arg("words", items.empty() ? "its folder" : shell_join(fix.values)), fmt::arg("key", fix.key));
  return fix.advice + (fix.advice.empty() || change.empty() ? "" : ", or ") + change +
         (fix.further_step.empty() ? "" : ", and " + fix.further_step);
}

}  // namespace opsbuild
