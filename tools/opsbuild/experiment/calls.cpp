// A library's function that is called in a way that none of its forms takes.
#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "experiment/clue.hpp"
#include "experiment/source_text.hpp"

namespace opsbuild {
namespace {

// The compiler has said which declaration, in a library's header, the call does not fit.
Leads leads_for_declaration(const Clue& clue) {
  const Strings lines = split(clue.output, "\n");
  const auto first = std::ranges::find_if(lines, states_error);
  for (auto line = first; line != lines.end() && (line == first || !states_error(*line)); ++line) {
    const auto declared = search("note: +(initializing argument [0-9]+ of|candidate:) '(.*)'$", *line);
    const std::optional<Place> place = declared ? place_in(*line) : std::nullopt;
    if (!place || clue.is_own_file(resolved(place->file)) || has_text(place->file.native(), "/c++/")) continue;
    return {.finding = Problem{fmt::format("{} declares `{}`; the code may be written for another release of that",
                                           place->file.string(), (*declared)[2].substr(0, 300)),
                               "cast or change the arguments, or install the release that the code was written for"}};
  }
  return {};
}

}  // namespace

Leads leads_for_call(const Clue& clue) {
  const std::optional<Place> place = place_in(clue.error());
  if (!place || !clue.work.project || !clue.guess.problem.cause.empty()) return {};
  const auto called = search(
      "no matching (member )?function for call to '([A-Za-z0-9_:]+)|too (few|many) arguments to function '[^(]* "
      "([A-Za-z0-9_:]+)\\(|"
      "no instance of (overloaded function|function template|constructor) \"([A-Za-z0-9_:]+)",
      clue.error());
  std::string name = called ? (*called)[2] + (*called)[4] + (*called)[6] : "";
  // nvcc does not name the function.
  if (search("too (few|many) arguments in function call|\"cudaMemLocation\"", clue.error())) {
    const std::string line = line_of(source_text(place->file), place->line);
    name = search("\\b(cu(da|blas|sparse|solver|fft)?[A-Z]\\w+) *\\(", line).value_or(Strings(2))[1];
  }
  const std::string library = clue.library_of(name);
  if (library.empty()) return clue.is_own_file(place->file) ? leads_for_declaration(clue) : Leads();
  return {
      .finding = Problem{
          fmt::format("in {}, `{}` takes other arguments; the code may be written for another release", library, name),
          "change the call to a form that its header declares, or install the release that the code was written for",
          Kind::removed_api}};
}

}  // namespace opsbuild
