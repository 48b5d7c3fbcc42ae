#include "inputs/header_tests.hpp"

#include <map>
#include <set>

#include "inputs/directives.hpp"

namespace opsbuild {
namespace {

bool is_name_character(unsigned char c) {
  return std::isalnum(c) != 0 || c == '_';
}

// A macro's definition or, with no name, the condition of an #if.
struct MacroText {
  std::string name;
  Strings parameters;
  std::string body;
};

struct MacroCall {
  std::string macro;
  std::string argument;  // up to the first closing bracket
};

MacroText read_definition(const std::string& text) {
  const size_t end = std::ranges::find_if_not(text, is_name_character) - text.begin();
  MacroText macro{text.substr(0, end), {}, trim(text.substr(end))};
  const size_t close = text.find(')', end);
  if (text[end] != '(' || close == std::string::npos) return macro;
  macro.parameters = split(replace_all(text.substr(end + 1, close - end - 1), "...", "__VA_ARGS__"), ", \t");
  macro.body = trim(text.substr(close + 1));
  return macro;
}

std::vector<MacroCall> calls_in(const std::string& text) {
  constexpr size_t kArgumentLimit = 4096;
  std::vector<MacroCall> calls;
  for (size_t open = text.find('('); open != std::string::npos; open = text.find('(', open + 1)) {
    size_t end = open;
    while (end > 0 && std::isblank(static_cast<unsigned char>(text[end - 1])) != 0) --end;
    size_t start = end;
    while (start > 0 && is_name_character(text[start - 1])) --start;
    const std::string_view rest = std::string_view(text).substr(open + 1, kArgumentLimit);
    if (start < end) calls.push_back({text.substr(start, end - start), trim(rest.substr(0, rest.find(')')))});
  }
  return calls;
}

class HeaderTests {
 public:
  void add(MacroText text) {
    if (!text.name.empty()) bodies_[text.name].push_back(text.body);
    if (!text.name.empty() && std::ranges::all_of(text.body, is_name_character))
      other_names_[text.body].push_back(text.name);
    for (const MacroCall& call : calls_in(text.body)) callers_[call.macro].emplace_back(call, texts_.size());
    texts_.push_back(std::move(text));
  }

  // A macro that stands for a test, or hands its parameter on to one, is a test too.
  std::string first_unknown() const {
    Strings tests;
    std::set<std::string> seen;
    const auto add_test = [&](const std::string& name) {
      if (seen.insert(name).second) tests.push_back(name);
    };
    const auto add_if_named_so = [&](const std::string& name) {
      const std::string lower = lowercase(name);
      if (lower.ends_with("has_include") || lower.ends_with("has_include_next")) add_test(name);
    };
    for (const auto& [name, calls] : callers_) add_if_named_so(name);
    for (const auto& [name, others] : other_names_) add_if_named_so(name);
    for (size_t i = 0; i < tests.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
      const std::string test = tests[i];
      if (other_names_.contains(test)) std::ranges::for_each(other_names_.at(test), add_test);
      if (!callers_.contains(test)) continue;
      for (const auto& [call, at] : callers_.at(test)) {
        const MacroText& caller = texts_[at];
        if (caller.parameters == Strings{call.argument}) {
          add_test(caller.name);
        } else if (!is_known(call, caller)) {
          return call.macro + "(" + call.argument + (has_text(call.argument, "(") ? "))" : ")");
        }
      }
    }
    return "";
  }

 private:
  // Between angle brackets, a word may be a macro, unless the name is written right in the compiler's own test.
  bool is_plain_name(const std::string& text, const Strings& parameters, bool is_expanded) const {
    const std::optional<Include> header = parse_header_name(text);
    if (!header || header->is_quoted) return header.has_value();
    return std::ranges::none_of(split(header->name, "/.-# "), [&](const std::string& word) {
      return has_item(parameters, word) || (is_expanded && bodies_.contains(word));
    });
  }

  bool is_known(const MacroCall& call, const MacroText& caller) const {
    if (!std::ranges::all_of(call.argument, is_name_character))
      return is_plain_name(call.argument, caller.parameters, !call.macro.starts_with("__has_include"));
    if (has_item(caller.parameters, call.argument)) return false;
    const auto bodies = bodies_.find(call.argument);
    return bodies == bodies_.end() ||
           std::ranges::all_of(bodies->second, [&](const std::string& body) { return is_plain_name(body, {}, true); });
  }

  std::vector<MacroText> texts_;
  std::map<std::string, Strings> bodies_;
  std::map<std::string, Strings> other_names_;  // the macros that stand for just that word
  std::map<std::string, std::vector<std::pair<MacroCall, size_t>>> callers_;  // with an index into `texts_`
};

}  // namespace

std::string test_of_unknown_header(const Strings& texts, const Strings& defines) {
  HeaderTests tests;
  for (std::string define : defines) {
    if (const size_t equals = define.find('='); equals != std::string::npos) define[equals] = ' ';
    tests.add(read_definition(define));
  }
  for (const std::string& text : texts) {
    for_each_directive(text, [&](std::string_view kind, std::string_view rest) {
      if (kind == "define") tests.add(read_definition(std::string(rest)));
      if (kind == "if" || kind == "elif") tests.add({"", {}, std::string(rest)});
    });
  }
  return tests.first_unknown();
}

}  // namespace opsbuild
