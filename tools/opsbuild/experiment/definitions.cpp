// A name that is defined twice: in two of the op's files, or by the op and by a header of the system.
#include <fmt/format.h>

#include <set>

#include "diagnose/compile.hpp"
#include "diagnose/linkage.hpp"
#include "experiment/clue.hpp"
#include "experiment/source_text.hpp"
#include "machine/installed.hpp"

namespace opsbuild {
namespace {

// Whether most of the lines of `one` are in `other`, and all that seem to begin a function.
bool is_near_copy(const fs::path& one, const fs::path& other) {
  const Strings lines = split(source_text(one), "\r\n");
  const std::string text = source_text(other);
  const Strings others = split(text, "\r\n");
  const std::set<std::string> known(others.begin(), others.end());
  size_t shared = 0;
  for (const std::string& line : lines) {
    const bool is_head = std::isalpha(static_cast<unsigned char>(line[0])) != 0 && has_text(line, "(");
    if (is_head && !known.contains(line) && !has_text(text, line.substr(0, line.find('(') + 1))) return false;
    shared += known.count(line);
  }
  return !lines.empty() && 10 * shared >= 7 * lines.size();
}

bool includes(const fs::path& file, const fs::path& other) {
  return std::ranges::any_of(split(source_text(file), "\r\n"), [&](const std::string& line) {
    const auto named = has_text(line, "include") ? search("^ *# *include *[\"<]([^\">]+)", line) : std::nullopt;
    return named && fs::path((*named)[1]).filename() == other.filename();
  });
}

Change without_source(const Clue& clue, const Strings& compile, const std::string& cause) {
  const fs::path source = value_of(compile, "-c");
  return {[object = value_of(compile, "-o")](Attempt& attempt) { std::erase(attempt.link, object); },
          clue.is_defined_by(DefinedBy::manifest)
              ? fmt::format("take {0} out of the op's sources, or add exclude = [{0}]", clue.written(source))
              : fmt::format("take {} out of the extension's sources", source.string()),
          cause};
}

Leads leads_for_two_objects(const Clue& clue, const std::string& symbol) {
  const std::string name = unqualified_name(symbol);
  const std::string first_lines =
      clue.output.substr(0, clue.output.find('\n', clue.output.find("multiple definition")));
  std::vector<Strings> named;
  for (const Strings& compile : clue.attempt.compiles) {
    if (has_text(first_lines, value_of(compile, "-o"))) named.push_back(compile);
  }
  Leads leads;
  for (size_t i = named.size() == 2 ? 2 : 0; i-- > 0;) {
    const fs::path source = value_of(named[i], "-c");
    const fs::path other = value_of(named[1 - i], "-c");
    if (includes(other, source)) {
      return {{without_source(clue, named[i],
                              fmt::format("{} includes {}, which is compiled too", other.string(), source.string()))}};
    }
    if (source.native().size() >= other.native().size() && is_near_copy(source, other)) {
      leads.changes = {without_source(
          clue, named[i],
          fmt::format("{} is nearly a copy of {}, and both are compiled", source.string(), other.string()))};
    }
  }
  if (!leads.changes.empty() || !search("^\\w+$", name)) return leads;
  for_each_file(clue.project(), clue.deadline, [&](const fs::path& header) {
    if (!search("^\\.(h|hh|hpp|cuh|inl)$", header.extension().native()) || !clue.is_own_file(header)) return;
    const std::string line = defining_line(header, name);
    if (line.empty() || leads.changes.size() > 2) return;
    // A kernel cannot be inline.
    const std::string word = has_text(line, "__global__") || has_text(line, "__constant__") ? "static" : "inline";
    const std::string changed =
        line.starts_with("template") ? replace_all(line, "<> ", "<> inline ") : word + " " + line;
    leads.changes.push_back({[=](Attempt& attempt) {
                               attempt.edits.push_back({header, line, changed});
                             },
                             fmt::format("mark `{}` as {} in {}", name, word, header.string()),
                             fmt::format("{} defines it, and more than one source includes that", header.string())});
  });
  if (leads.changes.empty() && search("^PyInit_|_init_", name)) {
    leads.finding = {"two of the op's files each define its module",
                     "keep one PYBIND11_MODULE, and let it bind the functions of both"};
  }
  return leads;
}

// The other place that the first error speaks of.
std::optional<Place> earlier_definition(const Clue& clue) {
  const std::string context = first_error_in_context(clue.output);
  for (const std::string& line : split(context, "\n")) {
    const auto named = search("(definition|declared) at line ([0-9]{1,9}) of ([^)]+)\\)", line);
    if (named) return Place{tidied((*named)[3]), std::stoi((*named)[2])};
  }
  bool is_past_error = false;
  for (const std::string& line : split(clue.output, "\n")) {
    is_past_error |= states_error(line);
    if (is_past_error && search("note: .*(previous|old declaration|candidate)", line)) {
      std::optional<Place> place = place_in(line);
      if (place && (!clue.is_own_file(place->file) || !has_text(line, "candidate"))) return place;
    }
  }
  return std::nullopt;
}

Changes renaming(const Clue& clue, const Place& own, const Place& theirs) {
  const auto name = search("error: [^'\"]*['\"]([^'\"(]*[ :*&])?(\\w+)[(\"']", clue.error());
  if (!name) return {};
  const Edit edit{own.file, (*name)[2] + "(", "own_" + (*name)[2] + "("};
  return {{[=](Attempt& attempt) { attempt.edits.push_back(edit); },
           fmt::format("rename `{}` in {}", (*name)[2], own.file.string()),
           fmt::format("{} declares that name too; the code was written where it did not", theirs.file.string())}};
}

Leads leads_for_redefinition(const Clue& clue) {
  const std::optional<Place> place = place_in(clue.error());
  const std::optional<Place> earlier = earlier_definition(clue);
  if (place && !earlier && has_text(clue.error(), "\" is ambiguous")) {  // nvcc does not say where the two are
    return {.finding = Problem{"two namespaces declare that name, most often the op's own and that of a newer header",
                               "write the whole namespace before the name, or rename or delete the op's own"}};
  }
  if (!place || !earlier) return {};
  if (place->file == earlier->file && place->line == earlier->line) {
    const std::string line = first_line(source_text(place->file));
    return {{{[=](Attempt& attempt) {
                attempt.edits.push_back({place->file, line, "\n#pragma once\n" + line});
              },
              fmt::format("add `#pragma once` to {}", place->file.string()), "that header is included twice"}}};
  }
  if (clue.is_own_file(place->file) == clue.is_own_file(earlier->file)) return {};
  const Place& own = clue.is_own_file(place->file) ? *place : *earlier;
  const Place& theirs = clue.is_own_file(place->file) ? *earlier : *place;
  const bool is_for_some_gpus = search("/sm_[0-9]+_|cuda_(fp|bf)16", theirs.file.native()).has_value();
  const Changes renamed = is_for_some_gpus ? Changes() : renaming(clue, own, theirs);
  if (has_text(clue.error(), "ambiguous") || has_text(clue.error(), "more than one instance")) {
    return {renamed, Problem{fmt::format("the op's own name clashes with one in {}", theirs.file.string()),
                             "rename the op's own, or write the namespace before the name"}};
  }
  return {
      renamed,
      Problem{fmt::format("{} defines that too; the code was written where it did not", theirs.file.string()),
              fmt::format(
                  "delete or rename the definition at {}:{}{}", own.file.string(), own.line,
                  is_for_some_gpus
                      ? ", or keep it for older GPUs alone, as in `#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600`"
                      : "")}};
}

// A macro with a common name rewrites the headers that are included after it.
Leads leads_for_macro(const Clue& clue) {
  const auto expanded = search("^(/[^:]*):[0-9:]* note: in expansion of macro '(\\w+)'", clue.output);
  const std::optional<Place> place = place_in(expanded ? (*expanded)[0] : clue.error());
  if (!place || clue.is_own_file(place->file)) return {};
  const std::string spoiled = expanded ? (*expanded)[2] : line_of(source_text(place->file), place->line);
  Paths files = {value_of(clue.command(), "-c")};
  for (const std::string& line : split(clue.output, "\n")) {
    const std::optional<Place> named = place_in(line);
    if (named && clue.is_own_file(named->file)) append_new(files, named->file);
  }
  for (const fs::path& file : files) {
    for (const std::string& line : split(source_text(file), "\r\n")) {
      const auto macro = has_text(line, "define") ? search("^ *# *define +(\\w+)", line) : std::nullopt;
      if (!macro || !search(("\\b" + (*macro)[1] + "\\b").c_str(), spoiled)) continue;
      return {.finding = Problem{fmt::format("the macro `{}` in {} rewrites that name in {}", (*macro)[1],
                                             file.string(), place->file.string()),
                                 "rename the macro, make it a constant, or define it after the #include lines"}};
    }
  }
  return {};
}

}  // namespace

Leads leads_for_definition(const Clue& clue) {
  if (!clue.work.project || clue.work.stage == Stage::load) return {};
  if (clue.work.stage == Stage::link) {
    const auto twice = search("multiple definition of `([^']+)'", clue.output);
    return twice ? leads_for_two_objects(clue, (*twice)[1]) : Leads();
  }
  const char* signs =
      "redefinition|already been (defined|declared)|conflict|redeclar|ambigu|more than one instance|is incompatible "
      "with";
  return search(signs, clue.error()) ? leads_for_redefinition(clue) : leads_for_macro(clue);
}

}  // namespace opsbuild
