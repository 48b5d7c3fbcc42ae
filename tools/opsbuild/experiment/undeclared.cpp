// A name that was not declared. Code often relies on one header to include another, which a later release of the
// library no longer does. The headers that have the name as a word are tried, and the compiler decides.
#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "experiment/clue.hpp"
#include "machine/compiler.hpp"

namespace opsbuild {
namespace {

// In the wordings of GCC, Clang and nvcc, without its namespace. Empty if the error is another one.
std::string undeclared_name(const std::string& error) {
  for (const char* wording :
       {"()(\\w+)' (is not a member of|in namespace|was not declared|does not name a type|has not been declared)",
        "(identifier|unknown type name|named|use of enum|no arguments to|no member|no member class) ['\"](\\w+)",
        "(incomplete type|undefined template) ['\"][a-zA-Z0-9_: ]*::(\\w+)"}) {
    if (const std::optional<Strings> found = search(wording, error)) return (*found)[2];
  }
  return "";
}

std::string errors_on_first_line(const Clue& clue) {
  const std::string place = split(clue.error(), " ").at(0);
  Strings lines = split(clue.output, "\n");
  std::erase_if(lines, [&](const std::string& line) { return !line.starts_with(place) || !states_error(line); });
  return join(lines, "\n");
}

// The standard library keeps its declarations in inner files, so the preprocessor is asked. Small headers come first.
Strings standard_header_with(const Clue& clue, const std::string& name) {
  for (const std::string& header :
       split("cfloat climits cstddef cstdint cassert cstring cstdio cstdlib limits cmath utility array optional vector "
             "algorithm string stdexcept map unordered_map functional memory mutex iostream sstream",
             " ")) {
    Strings argv = compiler_argv(clue.machine.compiler);
    append(argv, {"-std=c++17", "-E", "-P", "-dD", "-x", "c++", "-include", header, "/dev/null"});
    if (clue.deadline.has_passed()) break;
    if (count_word(clue.runner.run(compiler_command(argv, clue.work.folder)).output, name) > 0) return {header};
  }
  return {};
}

// The likeliest come first: one that is named after it, and then those that have it most often.
Strings headers_with(const Clue& clue, const std::string& name, const Paths& folders) {
  std::vector<std::pair<long, std::string>> ranked;
  for (const fs::path& folder : folders) {
    for_each_file(folder, clue.deadline, [&](const fs::path& file) {
      if (!has_item(Strings{".h", ".hpp", ".cuh"}, file.extension().native())) return;
      const long count = count_word(source_text(file), name);
      if (count == 0) return;
      const std::string header = file.lexically_relative(folder);
      const long depth = std::ranges::count(header, '/');
      const bool is_named_after = name.ends_with(file.stem().native());
      ranked.emplace_back(is_named_after ? depth - 1'000'000 : -count, header);
    });
  }
  std::ranges::sort(ranked);
  Strings headers;
  for (const auto& [rank, header] : ranked) append_new(headers, header);
  return headers;
}

}  // namespace

Undeclared find_undeclared(const Clue& clue, const Paths& folders) {
  if (clue.work.stage != Stage::compile || clue.guess.trust != Trust::none || !clue.own_place()) return {};
  // nvcc may first complain of what an unknown type has made of the rest of its line.
  const std::string name = undeclared_name(errors_on_first_line(clue));
  const bool is_standard = search("['\"]std['\":]", clue.error()).has_value();
  if (name.empty() || (name.size() < 4 && !is_standard)) return {};  // some header has every short name
  Strings headers = standard_header_with(clue, name);
  if (!is_standard) append(headers, headers_with(clue, name, folders));
  constexpr size_t kTried = 3;
  headers.resize(std::min(headers.size(), kTried));
  return {name, is_standard, headers};
}

Leads leads_for_undeclared(const Clue& clue) {
  const auto [name, is_standard, headers] = find_undeclared(clue, clue.include_folders());
  if (name.empty()) return {};
  Leads leads;
  if (headers.empty() && !is_standard && !clue.deadline.has_passed() && clue.guess.finding.cause.empty()) {
    leads.finding = {
        fmt::format("no header on the include path has `{}`, so it is misspelled, or from another release", name),
        "correct it, or install the release of the library that the code was written for"};
  }
  for (const std::string& header : headers) {
    leads.changes.push_back(clue.including(header));
    leads.changes.back().cause = fmt::format("`{}` comes with {}", name, header);
  }
  return leads;
}

}  // namespace opsbuild
