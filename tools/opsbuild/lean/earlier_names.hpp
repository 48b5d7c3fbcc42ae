// `T name(x);` declares a function if x is a type, and defines a variable if it is a value. A variable's constructor
// must run although nothing names it. This tells the two apart by what the file has declared so far.
#pragma once

#include "lean/declarations.hpp"

namespace opsbuild {

struct EarlierNames {
  // Each takes the index of the "(". Whether some item there cannot be an expression, so that it is a function for
  // sure.
  bool has_parameters(size_t list) const;
  // Whether the first item is sure to be an expression, so that it is a variable.
  bool has_arguments(size_t list, const Declaration& declaration) const;

  const Syntax& code;
  const Declarations& declarations;  // so far
  WordSet types = {};                // outside classes
  WordSet scoped_enumerators = {};
  WordSet spaces = {};

 private:
  bool is_sure_parameter(size_t at) const;
};

}  // namespace opsbuild
