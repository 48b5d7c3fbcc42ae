#include "inputs/option_files.hpp"

#include "support/quoting.hpp"

namespace opsbuild {
namespace {

class Expansion {
 public:
  explicit Expansion(const fs::path& folder) : folder_(folder) {}

  void add_words(const Strings& words, Strings& to) {
    for (size_t i = 0; i < words.size(); ++i) {
      const std::string& word = words[i];
      const std::string option = word.substr(0, word.find('='));
      if (word.starts_with('@') && add_file(word.substr(1), to)) continue;
      if ((option == "--options-file" || option == "-optf") && (option != word || i + 1 < words.size())) {
        for (const std::string& name : split(option == word ? words[++i] : word.substr(option.size() + 1), ",")) {
          add_file(name, to);
        }
        continue;
      }
      to.push_back(word);
      for (const std::string& piece : has_text(word, "@") ? split(word, ",=") : Strings()) {
        if (piece.starts_with('@') && piece != word) add_file(piece.substr(1), result.inner_words);
      }
    }
  }

  ExpandedCommand result;

 private:
  bool add_file(const std::string& name, Strings& to) {
    constexpr size_t kFileLimit = 2000;  // GCC's own
    fs::path file = folder_ / name;
    if (!is_file(file) && !open_.empty()) file = open_.back().parent_path() / name;  // Clang looks there
    if (!is_file(file) || has_item(open_, file) || result.files.size() >= kFileLimit) return false;
    result.files.push_back(file);
    open_.push_back(file);
    add_words(parse_option_file(try_read_file(file).value_or("")), to);
    open_.pop_back();
    return true;
  }

  const fs::path& folder_;
  Paths open_;
};

}  // namespace

ExpandedCommand expand_option_files(const Strings& argv, const fs::path& folder) {
  Expansion expansion(folder);
  expansion.add_words(argv, expansion.result.words);
  return expansion.result;
}

Strings with_whole_depfile(const Strings& argv, const fs::path& folder) {
  Strings words = expand_option_files(argv, folder).words;
  const size_t dropped = std::erase_if(words, [](const std::string& word) {
    return word == "-MMD" || word == "--write-user-dependencies" || word.starts_with("-Wp,-M") ||
           word == "--generate-nonsystem-dependencies-with-compile";
  });
  return dropped > 0 ? words : argv;
}

}  // namespace opsbuild
