#include "diagnose/diagnoses.hpp"

#include "support/text.hpp"

namespace opsbuild {
namespace {

std::string fill_in(std::string_view text, const Strings& groups, const Facts& facts) {
  std::string filled;
  for (size_t open = 0; (open = text.find('{')) != std::string_view::npos;) {
    const size_t close = text.find('}', open);
    const std::string name(text.substr(open + 1, close - open - 1));
    filled.append(text.substr(0, open)).append(std::isdigit(name[0]) != 0 ? groups.at(name[0] - '0') : facts.at(name));
    text.remove_prefix(close + 1);
  }
  return filled.append(text);
}

}  // namespace

std::optional<Guess> match_diagnosis(std::span<const Diagnosis> table, std::string_view output, const Facts& facts) {
  for (const Diagnosis& row : table) {
    if (const std::optional<Strings> groups = search(row.pattern, output)) {
      const auto filled = [&](const char* text) { return fill_in(text, *groups, facts); };
      const Fix fix(row.change.action, split(filled(row.change.value), " "), filled(row.advice));
      return Guess{{filled(row.cause), fix, row.kind},
                   row.trust,
                   {filled(row.rewrite.old_text), filled(row.rewrite.new_text), row.rewrite.header, row.rewrite.meaning,
                    row.rewrite.caller}};
    }
  }
  return std::nullopt;
}

}  // namespace opsbuild
