// The changes that a compiler itself suggests: a flag, a header, or another spelling.
#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "experiment/clue.hpp"
#include "experiment/source_text.hpp"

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

Change flag_from_note(const Clue& clue, const std::string& flag) {
  const bool is_for_host = clue.tool() == Tool::nvcc && search("^-[fmW]", flag);
  Change change = clue.adding(clue.tool(), {is_for_host ? "-Xcompiler=" + flag : flag});
  change.is_workaround = flag == "-fpermissive" || flag.starts_with("-Wno-");
  return change;
}

// nvcc takes an option of the host compiler only behind -Xcompiler.
std::optional<Change> flag_for_host(const Clue& clue) {
  const auto unknown = search("^nvcc fatal *: Unknown option '(-[^']+)'", clue.error());
  if (!unknown) return std::nullopt;
  const std::string flag = (*unknown)[1];
  return Change{[=](Attempt& attempt) { std::ranges::replace(attempt.compiles[0], flag, "-Xcompiler=" + flag); },
                fmt::format("write {0} as -Xcompiler={0} among nvcc's flags", flag),
                fmt::format("{} is an option of the host compiler, and not of nvcc", flag), Kind::bad_setting};
}

// An #error often stands in a branch that a macro would have avoided.
Changes macros_before_error(const Clue& clue) {
  const std::optional<Place> place = place_in(clue.error());
  if (!place || !has_text(clue.error(), "#error") || clue.guess.trust != Trust::none) return {};
  const std::string text = source_text(place->file);
  Strings lines = split(text.substr(0, text.find(line_of(text, place->line))), "\r\n");
  std::ranges::reverse(lines);
  constexpr size_t kTried = 4;
  Changes changes;
  for (const std::string& line : lines) {
    const std::string macro = changes.size() < kTried ? macro_tested_in(line) : "";
    if (macro.empty() || has_text(text, "define " + macro)) continue;  // an include guard would hide the whole file
    changes.push_back(clue.adding(clue.tool(), {"-D" + macro}));
    changes.back().is_workaround = true;
  }
  return changes;
}

// In a template, `x.data_ptr<float>()` needs the word `template` if the type of x is not known yet.
std::optional<Change> marked_as_template(const Clue& clue) {
  const std::optional<Place> place = place_in(clue.error());
  if (!place || !search("expected primary-expression|type name is not allowed|expected an expression", clue.error()))
    return std::nullopt;
  const std::string line = line_of(source_text(place->file), place->line);
  const auto call = search("(\\.|->)(\\w+<)[^()]*>\\(", line);
  if (!call) return std::nullopt;
  const std::string marked = (*call)[1] + "template " + (*call)[2];
  const Edit edit{place->file, line, replace_all(line, (*call)[1] + (*call)[2], marked)};
  return Change{[=](Attempt& attempt) { attempt.edits.push_back(edit); }, fmt::format("write `{}` there", marked),
                "the object's type depends on a template's parameter, so `<` is read as a comparison"};
}

// torch compiles every source as C++, and so does a manifest's `sources`.
std::optional<Change> compiled_as_c(const Clue& clue) {
  const fs::path source = value_of(clue.command(), "-c");
  if (source.extension() != ".c" || has_item(clue.command(), "-x") || !clue.is_defined_by(DefinedBy::manifest))
    return std::nullopt;
  const auto as_c = [](Attempt& attempt) {
    Strings& argv = attempt.compiles[0];
    std::erase_if(argv, [](const std::string& flag) { return flag.starts_with("-std="); });
    argv.insert(argv.begin() + 1, {"-x", "c"});
  };
  return Change{as_c, fmt::format("list {} in the op's `c_sources`", clue.written(source)),
                "a .c file in `sources` is compiled as C++, as torch does"};
}

// torch makes the extension's name a part of C++ names.
std::optional<Change> plain_extension_name(const Clue& clue) {
  for (const std::string& flag : clue.command()) {
    const auto name = search("^-DTORCH_EXTENSION_NAME=(.*[-+. ].*)", flag);
    if (!name) continue;
    const std::string plain = join(split((*name)[1], "-+. "), "_");
    return Change{
        [=](Attempt& attempt) { std::ranges::replace(attempt.compiles[0], flag, "-DTORCH_EXTENSION_NAME=" + plain); },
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
      Change change = clue.adding(Tool::nvcc, {flag});
      change.cause = "nvcc has warned of this: " + line.substr(0, 400);
      // Relocatable code is slower, so any other flag comes first.
      leads.changes.insert(flag.starts_with("-rdc") ? leads.changes.end() : leads.changes.begin(), change);
    }
  }
  return leads;
}

}  // namespace

Leads leads_from_notes(const Clue& clue) {
  if (clue.work.stage != Stage::compile) return leads_from_warnings(clue);
  Leads leads;
  if (const std::optional<Change> change = compiled_as_c(clue)) leads.changes.push_back(*change);
  const std::optional<Place> place = clue.own_place();
  for (const std::string& line : lines_about_first_error(clue.output)) {
    if (const auto header = search("did you forget to '#include (<([^>]+)>)'", line); header && place) {
      leads.changes.push_back({clue.adding(clue.tool(), {"-include", (*header)[2]}).apply,
                               fmt::format("add `#include {}` to {}", (*header)[1], place->file.string())});
    }
    const auto slip = search("'([^' ]+)'[^']*(; did you mean|'[^']*'; did you mean) '([^' ]+)'\\?", line);
    if (slip && has_item(clue.command(), (*slip)[1])) {
      leads.changes.push_back(
          {[=](Attempt& attempt) { std::ranges::replace(attempt.compiles[0], (*slip)[1], (*slip)[3]); },
           fmt::format("write {} for {}", (*slip)[3], (*slip)[1]), "", Kind::bad_setting});
      leads.changes.back().is_workaround = true;  // the compiler goes by the spelling alone
      continue;
    }
    if (slip && place && place_in(line) && place_in(line)->file == place->file) {
      const std::string text = line_of(source_text(place->file), place->line);
      // The suggestion may be a whole name with its namespace.
      const std::string pattern = fmt::format("{}\\b{}\\b", has_text((*slip)[3], "::") ? "(\\w*::)*" : "", (*slip)[1]);
      if (const auto typed = search("^\\w+$", (*slip)[1]) ? search(pattern.c_str(), text) : std::nullopt) {
        const Edit edit{place->file, text, replace_all(text, (*typed)[0], (*slip)[3])};
        leads.changes.push_back({[=](Attempt& attempt) { attempt.edits.push_back(edit); },
                                 fmt::format("write `{}` for `{}`", (*slip)[3], (*typed)[0])});
        leads.changes.back().is_workaround = true;
      }
    }
    for (const std::string& flag : flags_named_in(line)) {
      if (!has_item(clue.command(), flag)) leads.changes.push_back(flag_from_note(clue, flag));
    }
  }
  for (const std::optional<Change>& change :
       {flag_for_host(clue), marked_as_template(clue), plain_extension_name(clue)}) {
    if (change) leads.changes.push_back(*change);
  }
  append(leads.changes, macros_before_error(clue));
  return leads;
}

// The error is in a library's template or macro, and the compiler has said which of the op's lines uses that.
Leads leads_for_use(const Clue& clue) {
  const std::optional<Place> place = place_in(clue.error());
  const std::optional<Place> use = clue.own_place();
  if (!place || !use || clue.is_own_file(place->file) || !clue.guess.problem.cause.empty()) return {};
  const std::string line = trim(line_of(source_text(use->file), use->line)).substr(0, 200);
  if (line.starts_with('#')) return {};
  const bool is_assertion = search("static.assert", clue.error()).has_value();
  return {.finding = Problem{fmt::format("it comes from {}:{}: {}", use->file.string(), use->line, line),
                             is_assertion ? "change what that line uses, so that it meets the assertion" : ""}};
}

}  // namespace opsbuild
