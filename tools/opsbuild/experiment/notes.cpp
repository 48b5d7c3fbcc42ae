// The changes that a compiler itself suggests: a flag or a header.
#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "experiment/clue.hpp"

namespace opsbuild {
namespace {

// The first error and what the compiler adds to it, without the quoted source.
Strings lines_about_first_error(const std::string& output) {
  Strings lines;
  for (const std::string& line : split(output, "\n")) {
    if (states_error(line) && !lines.empty()) break;
    if (states_error(line) || (!lines.empty() && has_text(line, "note: "))) lines.push_back(line);
  }
  return lines;
}

Strings flags_named_in(const std::string& line) {
  if (const auto warning = search("\\[-W(error=|error,-W)?([a-z0-9+-]+)=?\\]$", line)) {
    return {(*warning)[1].empty() ? "-Wno-" + (*warning)[2] : "-Wno-error=" + (*warning)[2]};
  }
  if (const auto standard = search("only available from C\\+\\+([0-9]+)", line)) return {"-std=c++" + (*standard)[1]};
  Strings flags;
  for (std::string word : split(line, " '\"`[](),;")) {
    if (word.ends_with('.')) word.pop_back();
    // nvcc offers to skip its check of the host compiler, which can give wrong code.
    if (search("^--?[a-z][a-z0-9+_-]{2,}(=[a-z0-9+]+)?$", word) && !has_text(word, "unsupported") && word != "--help")
      flags.push_back(word);
  }
  return flags;
}

Change flag_from_note(const Clue& clue, const std::string& line, const std::string& flag) {
  // nvcc writes its own places as `file(line)`, and passes on the host compiler's messages as they are.
  const bool is_for_host = clue.tool() == Tool::nvcc && search(":[0-9]+: |^cc1", line);
  Change change = adding(clue.tool(), {is_for_host ? "-Xcompiler=" + flag : flag});
  // A flag that the compiler names in brackets only makes it more lenient.
  change.is_workaround = line.ends_with(']') || has_text(clue.output, "[" + flag + "]");
  return change;
}

// The failed compile with one word in place of another that the compiler has quoted.
std::function<void(Attempt&)> respelling(const std::string& from, const std::string& to) {
  return [=](Attempt& attempt) {
    Strings argv = attempt.compiles[0].words();
    std::ranges::replace(argv, from, to);
    attempt.compiles[0] = Invocation::of_command(argv);
  };
}

// nvcc takes an option of the host compiler only behind -Xcompiler.
std::optional<Change> flag_for_host(const Clue& clue) {
  const auto unknown = search("^nvcc fatal *: Unknown option '(-[^']+)'", clue.error());
  if (!unknown) return std::nullopt;
  const std::string flag = (*unknown)[1];
  return Change{respelling(flag, "-Xcompiler=" + flag),
                fmt::format("write {0} as -Xcompiler={0} among nvcc's flags", flag),
                fmt::format("{} is an option of the host compiler, and not of nvcc", flag), Kind::bad_setting};
}

// An #error often stands in a branch that a macro would have avoided.
Changes macros_before_error(const Clue& clue) {
  const std::optional<Place> place = place_in(clue.error());
  if (!place || !has_text(clue.error(), "#error") || clue.guess.trust != Trust::none) return {};
  const std::string text = source_text(place->file);
  size_t end = 0;
  for (int line = 1; line < place->line && end < text.size(); ++line) end = text.find('\n', end + 1);
  Strings macros = macros_tested_in(text.substr(0, end));
  std::ranges::reverse(macros);
  constexpr size_t kTried = 4;
  Changes changes;
  for (const std::string& macro : macros) {
    // An include guard would hide the whole file.
    if (changes.size() == kTried || has_text(text, "define " + macro)) continue;
    changes.push_back(adding(clue.tool(), {"-D" + macro}));
    changes.back().is_workaround = true;
  }
  return changes;
}

// torch compiles every source as C++, and so does a manifest's `sources`.
std::optional<Change> compiled_as_c(const Clue& clue) {
  const fs::path source = source_of(clue.command());
  if (source.extension() != ".c" || clue.command().has(Role::language) || !clue.is_defined_by(DefinedBy::manifest))
    return std::nullopt;
  const auto as_c = [](Attempt& attempt) { attempt.compiles[0] = compiling_as_c(attempt.compiles[0]); };
  return Change{as_c, fmt::format("list \"{}\" in the op's `c_sources`", clue.written(source)),
                "a .c file in `sources` is compiled as C++, as torch does"};
}

// torch makes the extension's name a part of C++ names.
std::optional<Change> plain_extension_name(const Clue& clue) {
  for (const std::string& define : clue.command().values(Role::define)) {
    const auto name = search("^TORCH_EXTENSION_NAME=(.*[-+. ].*)", define);
    if (!name) continue;
    const std::string plain = join(split((*name)[1], "-+. "), "_");
    return Change{[=](Attempt& attempt) {
                    replace_value(attempt.compiles[0], Role::define, define, "TORCH_EXTENSION_NAME=" + plain);
                  },
                  fmt::format("name the extension `{}`", plain),
                  fmt::format("the extension's name, `{}`, is no C++ identifier", (*name)[1]), Kind::bad_setting};
  }
  return std::nullopt;
}

// A warning of nvcc's may have foretold that the link or the load would fail, and named the flag that avoids it.
Leads leads_from_warnings(const Clue& clue) {
  Leads leads;
  Strings seen;
  for (const std::string& line : split(clue.work.compile_output, "\n")) {
    for (const std::string& flag : has_text(line, "warning #") ? flags_named_in(line) : Strings()) {
      if (has_item(seen, flag)) continue;
      seen.push_back(flag);
      Change change = adding(Tool::nvcc, {flag});
      change.cause = "nvcc has warned of this: " + line.substr(0, 400);
      // Relocatable code is slower, so any other flag comes first.
      const bool is_relocatable = Invocation(Dialect::nvcc, {flag}).has(Role::relocatable);
      leads.changes.insert(is_relocatable ? leads.changes.end() : leads.changes.begin(), change);
    }
  }
  return leads;
}

}  // namespace

Leads leads_from_notes(const Clue& clue) {
  if (clue.work.stage != Stage::compile) return leads_from_warnings(clue);
  Leads leads;
  if (const std::optional<Change> change = compiled_as_c(clue)) leads.changes.push_back(*change);
  for (const std::string& line : lines_about_first_error(clue.output)) {
    if (const auto header = search("did you forget to '#include <([^>]+)>'", line))
      leads.changes.push_back(clue.including((*header)[1]));
    const auto slip = search("'([^' ]+)'[^']*; did you mean '([^' ]+)'\\?", line);
    if (slip && has_item(clue.command().words(), (*slip)[1])) {
      leads.changes.push_back({respelling((*slip)[1], (*slip)[2]),
                               fmt::format("write {} for {}", (*slip)[2], (*slip)[1]), "", Kind::bad_setting});
      leads.changes.back().is_workaround = true;  // the compiler goes by the spelling alone
      continue;
    }
    for (const std::string& flag : flags_named_in(line)) {
      if (!has_item(clue.command().words(), flag)) leads.changes.push_back(flag_from_note(clue, line, flag));
    }
  }
  for (const std::optional<Change>& change : {flag_for_host(clue), plain_extension_name(clue)}) {
    if (change) leads.changes.push_back(*change);
  }
  append(leads.changes, macros_before_error(clue));
  // The error may be in a library's template or macro, and the compiler has said which own line uses that.
  const std::optional<Place> place = place_in(clue.error());
  const std::optional<Place> use = clue.own_place();
  if (place && use && !clue.is_own_file(place->file) && clue.guess.finding.cause.empty())
    leads.finding = {fmt::format("it comes from {}:{}", use->file.string(), use->line)};
  return leads;
}

}  // namespace opsbuild
