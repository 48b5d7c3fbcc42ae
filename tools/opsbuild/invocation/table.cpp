#include "invocation/table.hpp"

#include <array>
#include <stdexcept>

#include "support/text.hpp"

namespace opsbuild {
namespace {

constexpr const char* kOptionTable =
#include "option_table.inc"
    ;

#define OPSBUILD_NAME(name) #name,
constexpr std::array kRoleNames = {OPSBUILD_ROLES(OPSBUILD_NAME)};
#undef OPSBUILD_NAME
constexpr std::array kDialectNames = {"cc", "cpp", "as", "ld", "nvcc"};

template <typename Names>
size_t place_among(const Names& names, const std::string& name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw std::logic_error("the table of options has the unknown word " + name);
  return found - names.begin();
}

Spelling read_spelling(std::string text, Role role) {
  const bool is_list = text.ends_with(',');
  if (is_list) text.pop_back();
  const size_t sign = std::string_view("*_=").find(text.back());
  if (sign == std::string_view::npos) return {text, ValueForm::none, is_list, role};
  text.pop_back();
  return {text, static_cast<ValueForm>(sign + 1), is_list, role};
}

// How many of the word's characters the spelling accounts for; 0 if it does not fit.
size_t fitted_length(const Spelling& spelling, std::string_view word) {
  const size_t length = spelling.name.size();
  if (!word.starts_with(spelling.name)) return 0;
  if (spelling.form == ValueForm::equals_or_next && word.substr(length, 1) == "=") return length + 1;
  const bool takes_the_rest = spelling.form == ValueForm::joined || spelling.form == ValueForm::joined_or_next;
  return takes_the_rest || word.size() == length ? length : 0;
}

}  // namespace

std::string role_name(Role role) {
  return kRoleNames.at(static_cast<size_t>(role));
}

const std::vector<Spelling>& spellings_of(Dialect dialect) {
  static const auto kTables = [] {
    std::array<std::vector<Spelling>, kDialectNames.size()> tables;
    for (const std::string& line : split(kOptionTable, "\n")) {
      if (line.starts_with('#')) continue;
      const Strings words = split(line, " ");
      const auto role = static_cast<Role>(place_among(kRoleNames, words.at(1)));
      for (size_t i = 2; i < words.size(); ++i)
        tables[place_among(kDialectNames, words[0])].push_back(read_spelling(words[i], role));
    }
    return tables;
  }();
  return kTables[static_cast<size_t>(dialect)];
}

const Spelling* find_spelling(Dialect dialect, std::string_view word) {
  if (!word.starts_with('-') && !word.starts_with('@')) return nullptr;
  const Spelling* best = nullptr;
  size_t best_length = 0;
  for (const Spelling& spelling : spellings_of(dialect)) {
    const size_t length = fitted_length(spelling, word);
    if (length <= best_length) continue;
    best = &spelling;
    best_length = length;
  }
  const bool borrows = dialect == Dialect::cpp || dialect == Dialect::nvcc;
  return best == nullptr && borrows ? find_spelling(Dialect::cc, word) : best;
}

}  // namespace opsbuild
