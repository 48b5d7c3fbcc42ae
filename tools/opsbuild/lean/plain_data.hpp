// Tells the variables whose initialisation runs no code, such as `static const char* kName = "a";`.
#pragma once

#include "lean/declarations.hpp"

namespace opsbuild {

// It is given the declarations in the order of the file.
class PlainData {
 public:
  explicit PlainData(const Syntax& code) : code_(code) {}

  // For each declaration in `extern "C"`. A typedef there that shows nothing of C++ is a type with no constructor.
  void add_c_type(const Declaration& declaration);

  // For each variable. True if it has internal linkage and a type of C's, and its initialiser has no effect.
  bool add_variable(const Declaration& variable, size_t end, bool is_static);

 private:
  bool is_c_type(const Token& token) const;
  bool may_run_code(size_t at) const;

  const Syntax& code_;
  WordSet c_types_;
  WordSet objects_;  // variables of other types. To read one may call an operator
};

}  // namespace opsbuild
