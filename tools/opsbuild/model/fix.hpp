// What a user should do about a failure. It stays a value until it is shown, because the same change is made in a
// manifest's key, a variable, a setup.py or a call's argument, depending on who defines the code.
#pragma once

#include "model/origin.hpp"

namespace opsbuild {

enum class Action {
  none,
  add_cxx_flags,
  add_nvcc_flags,
  add_link_flags,
  remove_flags,        // from the list that `Fix::key` names
  add_include_folder,  // with no value: the folder that has the missing header, wherever that is
  add_library_folder,  // the same for a missing library; it takes no value
  add_library,
  add_dependency,
  add_source,      // to the list that `Fix::key` names
  add_definition,  // the source or the library, whichever it is, that has a missing symbol
  set_abi,
  set_module,
  set_lowest_arch,
  raise_cpu_level,
  move_to_cuda_table,
};

struct Fix {
  Fix(std::string words = "") : advice(std::move(words)) {}  // NOLINT(google-explicit-constructor)
  Fix(const char* words) : advice(words) {}                  // NOLINT(google-explicit-constructor)
  Fix(Action what, Strings with = {}, std::string other_advice = "")
      : advice(std::move(other_advice)), action(what), values(std::move(with)) {}

  std::string advice;  // words that hold whoever defines the code; the action is an alternative to them
  Action action = Action::none;
  Strings values;
  std::string key;           // of a manifest
  std::string further_step;  // that is needed as well
};

// Empty if the fix holds nothing that this user can do.
std::string worded(const Fix& fix, DefinedBy defined_by);

}  // namespace opsbuild
