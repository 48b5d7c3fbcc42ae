#include "machine/search_path.hpp"

#include "support/quoting.hpp"

namespace opsbuild {

IncludePath parse_include_path(std::string_view verbose_output) {
  IncludePath path;
  Strings* listing = nullptr;
  for (const std::string& line : split(verbose_output, "\n")) {
    const size_t quote = line.find(" directory \"");
    if (line.starts_with("ignoring ") && quote != std::string::npos && line.size() > quote + 13) {
      path.passed_over.push_back(line.substr(quote + 12, line.size() - quote - 13));
    } else if (line.starts_with("#include ")) {
      listing = line.starts_with("#include \"") ? &path.quoted : &path.angled;
    } else if (line.starts_with("End of search list")) {
      break;
    } else if (listing != nullptr && line.starts_with(' ')) {
      listing->push_back(line.substr(1));
    }
  }
  return path;
}

Invocation parse_linker_command(std::string_view output) {
  Strings words;
  for (const std::string& line : split(output, "\n")) {
    if (line.starts_with(' ')) words = shell_split(line).value_or(Strings());
  }
  return Invocation::of_command(Dialect::ld, words);
}

}  // namespace opsbuild
