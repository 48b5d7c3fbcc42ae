// A name that was not declared: the header that declares it, or the fact that none does.
#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "experiment/clue.hpp"
#include "experiment/source_text.hpp"
#include "machine/compiler.hpp"
#include "machine/installed.hpp"
#include "machine/search_path.hpp"

namespace opsbuild {
namespace {

struct UnknownName {
  std::string name;
  std::string scope;  // a namespace or a class; empty if the code gave none
};

// In the wordings of GCC, Clang and nvcc.
std::optional<UnknownName> unknown_name_in(const std::string& error) {
  struct Wording {
    const char* pattern;
    size_t name;
    size_t scope;
  };
  for (const Wording& wording : std::initializer_list<Wording>{
           {"'(\\w+)' (is not a member of|in namespace) '([^']+)'", 1, 3},
           {"named '(\\w+)' in (namespace )?'([^']+)'", 1, 3},
           {"(namespace|class) \"([^\"]+)\" has no member (class )?\"(\\w+)\"", 4, 2},
           {"'(const )?(class |struct )?([^']+)'( \\{aka [^}]*\\})? has no member named '(\\w+)'", 5, 3},
           {"'(([A-Za-z0-9_:]+)::)?(\\w+)' (was not declared|does not name a type|has not been declared)", 3, 2},
           {"(identifier|unknown type name|no template named|use of enum) ['\"](\\w+)['\"]()", 2, 3},
           {"no arguments to '(\\w+)' that depend()", 1, 2},
           {"(incomplete type|undefined template) ['\"](class |struct )?([A-Za-z0-9_:]+)::(\\w+)", 4, 3},
           {"'([A-Za-z0-9_:]+)::(\\w+)[^']*' has (initializer but )?incomplete type", 2, 1}}) {
    if (const auto found = search(wording.pattern, error))
      return UnknownName{(*found)[wording.name], (*found)[wording.scope]};
  }
  return std::nullopt;
}

// nvcc may first complain of what an unknown type has made of the rest of its line.
std::optional<UnknownName> first_unknown_name(const Clue& clue, const Place& place) {
  for (const std::string& line : split(clue.output, "\n")) {
    const std::optional<Place> own = states_error(line) ? place_in(line) : std::nullopt;
    if (own && (own->file != place.file || own->line != place.line)) break;
    if (std::optional<UnknownName> unknown = own ? unknown_name_in(line) : std::nullopt) return unknown;
    if (own && clue.tool() != Tool::nvcc) break;
  }
  return std::nullopt;
}

// The lines that have `word` as a whole word, outside comments.
Strings lines_with(const std::string& text, const std::string& word) {
  const auto is_letter = [&](size_t at) {
    return at < text.size() && (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  constexpr size_t kLimit = 40;
  Strings lines;
  for (size_t at = text.find(word); at != std::string::npos && lines.size() < kLimit; at = text.find(word, at + 1)) {
    if (is_letter(at - 1) || is_letter(at + word.size())) continue;
    const size_t start = text.rfind('\n', at) + 1;
    std::string line = text.substr(start, text.find('\n', at) - start);
    const std::string before = trim(text.substr(start, at - start));
    if (!before.starts_with('*') && !has_text(before, "//") && !has_text(before, "/*")) lines.push_back(line);
  }
  return lines;
}

// It goes by the look of the lines. The compiler then decides.
bool looks_declared(const Strings& lines, const std::string& name) {
  const std::string pattern = fmt::format(
      "^ *# *define +{0}\\b|\\b(struct|class|namespace|using) +([A-Z0-9_]+ +|::)?{0} *([{{=:<]|$)|using ::{0};|"
      "^ *typedef .*\\b{0};|^([A-Za-z_][^=(]*[ *&]| *){0}\\(.*[^;]$|^[A-Za-z_][^=]*[ *&]{0}(\\(| *=|;)",
      name);
  return search(pattern.c_str(), join(lines, "\n")).has_value();
}

// The namespace that was last opened before the text declares the name.
std::string namespace_before(const std::string& text, const std::string& name) {
  for (const std::string& line : lines_with(text, name)) {
    if (!looks_declared({line}, name)) continue;
    const size_t at = text.rfind("\nnamespace ", text.find(line));
    return at == std::string::npos
               ? ""
               : search("^namespace ([A-Za-z0-9_:]*)", text.substr(at + 1, 200)).value_or(Strings(2))[1];
  }
  return "";
}

Paths compilers_own_folders(const Clue& clue) {
  Strings argv = compiler_argv(clue.machine.compiler);
  append(argv, {"-E", "-v", "-x", "c++", "/dev/null"});
  const Strings folders = parse_include_path(run(compiler_command(argv, clue.work.folder)).output).angled;
  return {folders.begin(), folders.end()};
}

struct Declarer {
  int rank;  // the lowest is tried first
  std::string header;
  std::string space;  // the namespace that the header seems to declare it in, if the code names another
  auto operator<=>(const Declarer&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it
};

class NameSearch {
 public:
  NameSearch(UnknownName unknown, Deadline deadline) : unknown_(std::move(unknown)), deadline_(deadline) {}

  void look_in(const fs::path& folder, int rank) {
    const auto look_at = [&](const fs::path& file) {
      if (!has_item(Strings{"", ".h", ".hpp", ".cuh", ".hh"}, file.extension().native())) return;
      const std::string text = source_text(file);
      const Strings lines = lines_with(text, unknown_.name);
      is_mentioned |= !lines.empty();
      if (!lines.empty() && looks_declared(lines, unknown_.name)) add(file.lexically_relative(folder), text, rank);
    };
    if (folder != "/usr/include") return for_each_file(folder, deadline_, look_at);
    std::ranges::for_each(list_folder(folder), look_at);  // its folders belong to other libraries
  }

  std::vector<Declarer> declarers;
  std::vector<Declarer> strangers;  // in another namespace
  bool is_mentioned = false;

 private:
  void add(std::string header, const std::string& text, int rank) {
    // The standard library's inner headers name the one to include.
    if (const auto outer = search("@headername\\{([a-z_]+)", text.substr(0, 4000))) header = (*outer)[1];
    const std::string inner = unknown_.scope.empty() ? "" : split(unknown_.scope, ":").back();
    const std::string space = namespace_before(text, unknown_.name);
    // at::cuda takes in the names of c10::cuda.
    const bool is_in_space = inner.empty() || has_text(text, "namespace " + unknown_.scope) ||
                             has_text(text, "namespace " + inner) || space.ends_with("::" + inner) ||
                             header.starts_with(inner + "/");
    rank += static_cast<int>(std::ranges::count(header, '/'));
    if (search("(^|/)(detail|impl|bits|internal|crt|ext|tr1|experimental|debug|parallel|__[a-z_]*)/", header))
      rank += 20;
    if (lowercase(fs::path(header).stem().native()) == lowercase(unknown_.name)) rank -= 5;
    if (is_in_space) append_new(declarers, {rank, header, ""});
    if (!space.empty() && space != unknown_.scope && !search("^_|detail|impl", space))
      append_new(strangers, {rank, header, space});
  }

  UnknownName unknown_;
  Deadline deadline_;
};

Change including(const Clue& clue, const Place& place, const std::string& name, const std::string& header) {
  const fs::path beside = place.file.parent_path() / header;
  const bool is_beside = is_file(beside);
  return {clue.adding(clue.tool(), {"-include", is_beside ? beside.string() : header}).apply,
          fmt::format("add `#include {}` to {}", is_beside ? '"' + header + '"' : '<' + header + '>',
                      clue.own_place().value_or(place).file.string()),
          fmt::format("`{}` is declared in {}", name, header)};
}

// The name with the namespace that the code may have meant.
std::optional<Change> requalified(const Place& place, const UnknownName& unknown, const std::string& space) {
  const std::string line = line_of(source_text(place.file), place.line);
  const auto typed = search(fmt::format("(^|[^.>A-Za-z0-9_:])((\\w*::)*{})\\b", unknown.name).c_str(), line);
  if (!typed) return std::nullopt;
  const std::string meant = space + "::" + unknown.name;
  const Edit edit{place.file, line, replace_all(line, (*typed)[0], (*typed)[1] + meant)};
  return Change{[=](Attempt& attempt) { attempt.edits.push_back(edit); },
                fmt::format("write `{}` for `{}`", meant, (*typed)[2]),
                fmt::format("`{}` is declared in the namespace {}", unknown.name, space)};
}

}  // namespace

Leads leads_for_name(const Clue& clue) {
  const bool applies = clue.work.stage == Stage::compile && clue.work.project && clue.guess.trust == Trust::none;
  const std::optional<Place> place = applies ? place_in(clue.error()) : std::nullopt;
  if (!place) return {};
  const std::optional<UnknownName> unknown = first_unknown_name(clue, *place);
  if (!unknown) return {};
  // Some header has every short name, and CUDA's define these away for a C++ compiler.
  if (search("^(__global__|__shared__|threadIdx|blockIdx|blockDim)$", unknown->name) ||
      (unknown->scope.empty() && unknown->name.size() < 4))
    return {};

  NameSearch names(*unknown, clue.deadline);
  for (const fs::path& folder : compilers_own_folders(clue)) names.look_in(folder, 0);
  if (!unknown->scope.starts_with("std")) {
    Paths folders = clue.include_folders();
    if (clue.is_own_file(place->file)) append_new(folders, place->file.parent_path());
    for (const fs::path& folder : folders) names.look_in(folder, clue.is_own_file(folder) ? -2 : 1);
  }
  std::ranges::sort(names.declarers);

  std::ranges::sort(names.strangers);
  Strings spaces;
  for (const Declarer& stranger : names.strangers) append_new(spaces, stranger.space);

  // The two kinds of change take turns, since there may be time for only a few.
  constexpr size_t kTried = 3;
  Leads leads;
  for (size_t i = 0; i < kTried; ++i) {
    if (i < names.declarers.size())
      leads.changes.push_back(including(clue, *place, unknown->name, names.declarers[i].header));
    if (const auto change = i < spaces.size() ? requalified(*place, *unknown, spaces[i]) : std::nullopt)
      leads.changes.push_back(*change);
  }
  const std::string library = clue.library_of(unknown->scope.empty() ? unknown->name : unknown->scope + "::");
  // A name that headers declare elsewhere may still be gone from this class or namespace.
  const bool is_gone = std::chrono::steady_clock::now() < clue.deadline &&
                       (!names.is_mentioned || (!unknown->scope.empty() && names.declarers.empty()));
  const std::string whole = (unknown->scope.empty() ? "" : unknown->scope + "::") + unknown->name;
  if (!is_gone || !clue.guess.problem.cause.empty()) return leads;
  if (!library.empty()) {
    leads.finding = {fmt::format("{} has no `{}`, so it is misspelled or from another release", library, whole),
                     "port the code to this release, or install the one that it was written for", Kind::removed_api};
  } else if (!names.is_mentioned) {
    leads.finding = {
        fmt::format("no header on the include path has `{}`, so it is misspelled, or from another release of a library",
                    unknown->name),
        "declare or correct it, or install the release that the code was written for"};
  }
  return leads;
}

}  // namespace opsbuild
