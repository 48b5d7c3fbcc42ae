#include "lean/reach.hpp"

#include "lean/closure.hpp"
#include "lean/gpu_uses.hpp"
#include "lean/idle_bodies.hpp"

namespace opsbuild {
namespace {

// Tokens that are left out.
struct Cut {
  size_t begin;
  size_t end;
  std::string replacement;
};

// An operator that is never chosen still hides those of the namespaces around it, and a `using` may name it. This one
// does the same and needs no type. No call can deduce its second template parameter, which also makes it unique.
std::string placeholder_for(const Declaration& free_operator, const Syntax& code) {
  std::string sign;
  for (size_t at = free_operator.name.end; at < free_operator.parameters; ++at) sign += code[at].text;
  return "template <class T, char (*)[" + std::to_string(free_operator.end) + "]> void operator" + sign +
         (sign == "!" || sign == "~" ? "(T);" : "(T, int);");
}

// Any code that names such a variable has it initialised, even code that never runs. So nothing can be left out. Those
// of the standard library, such as a facet's `id`, matter only to the code that names them.
bool has_template_with_initialiser(const ReadFile& file) {
  return std::ranges::any_of(file.declarations.list, [&](const Declaration& each) {
    return each.acts_when_named && file.code[each.begin].is_in_library &&
           !file.declarations.spaces[each.space].is_standard;
  });
}

// Its text stays, but it does not count as kept, and so does not bring in the definition.
bool is_only_declared(const Declaration& each, const Closure& reachable) {
  if (!each.only_declares) return false;
  return reachable.holds({Fact::Kind::only_declared, each.names[0]}) ||
         (each.form == Form::type &&
          reachable.holds({.kind = Fact::Kind::befriended, .name = each.names[0], .space = each.space}));
}

// In the order of the text.
std::vector<Cut> find_cuts(const ReadFile& file, Bodies bodies) {
  if (has_template_with_initialiser(file)) return {};
  const std::vector<Declaration>& all = file.declarations.list;
  Closure reachable(file);
  const std::vector<bool> is_idle = find_idle_bodies(file, bodies, reachable);
  reachable.grow({[&](size_t index) { return conditions_of(index, file); },
                  [&](size_t index) { return is_idle[index] ? all[index].body : all[index].end; },
                  find_makers_of_gpu_code(file)});
  std::vector<Cut> cuts;
  for (size_t index = 0; index < all.size(); index = reachable.is_kept(index) ? index + 1 : all[index].members_end) {
    const Declaration& each = all[index];
    if (reachable.is_kept(index)) {
      if (is_idle[index]) cuts.push_back({each.body, each.end, tripwire_for(each, file.code, bodies)});
    } else if (!is_only_declared(each, reachable)) {
      cuts.push_back({each.begin, each.end, each.is_first_operator ? placeholder_for(each, file.code) : ""});
    }
  }
  return cuts;
}

std::vector<Cut> try_find_cuts(const std::vector<Token>& tokens, Bodies bodies) {
  try {
    return find_cuts(ReadFile(tokens), bodies);
  } catch (const TooTangled&) {
    return {};
  }
}

}  // namespace

std::string without_unreachable(std::string_view preprocessed, const LibraryTest& is_library, Bodies bodies) {
  const std::vector<Token> tokens = read_tokens(preprocessed, is_library);
  std::string lean;
  lean.reserve(preprocessed.size());
  const char* at = preprocessed.data();
  for (const Cut& cut : try_find_cuts(tokens, bodies)) {
    lean.append(at, tokens[cut.begin].text.data()).append(cut.replacement);
    at = tokens[cut.begin].text.data();
    for (size_t index = cut.begin; index < cut.end; ++index) {
      // What lies between the tokens stays, for its line ends and markers. A single space need not.
      const std::string_view token = tokens[index].text;
      if (token.data() != at + 1 || *at != ' ') lean.append(at, token.data());
      if (tokens[index].kind == TokenKind::literal || tokens[index].kind == TokenKind::pragma)
        lean.append(std::ranges::count(token, '\n'), '\n');
      at = token.data() + token.size();
    }
  }
  return lean.append(at, preprocessed.data() + preprocessed.size());
}

}  // namespace opsbuild
