// Says why a library did not load, from what the loader said and from what the library needs.
#pragma once

#include <string>

#include "diagnose/linkage.hpp"
#include "model/failed_work.hpp"
#include "model/machine.hpp"
#include "model/origin.hpp"

namespace opsbuild {

struct LoadFailure {
  fs::path library;
  std::optional<Origin> origin;  // it decides the advice; empty for a library that was built elsewhere or earlier
  std::string output;            // what the child printed, and how it ended
  Elf elf;
  Linkage linkage;
};

// The cause speaks of the library as "it". It is what the loader has shown, so only the fix is a guess.
Guess explain_load_failure(const LoadFailure& failure, const Platform& platform);

// The symbol belongs to libtorch's C++ interface, which changes with every release.
bool is_torch_cxx_symbol(const std::string& symbol);
bool is_python_symbol(const std::string& symbol);
// It names the std::string of _GLIBCXX_USE_CXX11_ABI=0.
bool uses_old_string(const std::string& symbol);

// The names of the Python modules that the library defines.
Strings python_modules(const Elf& elf);

}  // namespace opsbuild
