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

Strings parse_linker_command(std::string_view output) {
  Strings words;
  for (const std::string& line : split(output, "\n")) {
    if (line.starts_with(' ')) words = shell_split(line).value_or(Strings());
  }
  return words;
}

Strings library_folders(const Strings& linker_words) {
  Strings folders;
  for (size_t i = 0; i < linker_words.size(); ++i) {
    const std::string& word = linker_words[i];
    if ((word == "-L" || word == "--library-path") && i + 1 < linker_words.size()) {
      folders.push_back(linker_words[++i]);
    } else if (word.starts_with("-L") || word.starts_with("--library-path=")) {
      folders.push_back(word.substr(word[1] == 'L' ? 2 : 15));
    }
  }
  return folders;
}

}  // namespace opsbuild
