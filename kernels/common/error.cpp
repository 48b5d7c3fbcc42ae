// Formats and throws failures. This is not in the header, so that the kernels need not compile <stdexcept>.
#include "kernels/common/error.hpp"

#include <cstdarg>
#include <cstdio>
#include <stdexcept>

namespace opsbuild {

void fail(const char* format, ...) {
  char message[1024];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  throw std::runtime_error(message);
}

}  // namespace opsbuild
