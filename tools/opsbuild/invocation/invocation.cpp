#include "invocation/invocation.hpp"

#include <map>

namespace opsbuild {
namespace {

constexpr int kNestingLimit = 3;  // nvcc hands options to GCC, and that to the linker

struct Parsed {
  std::vector<Argument> arguments;
  bool lacks_value = false;  // its last word is an option whose value must still come
};

std::optional<Dialect> receiver_of(Role role) {
  static const std::map<Role, Dialect> kReceivers = {{Role::to_compiler, Dialect::cc},
                                                     {Role::to_preprocessor, Dialect::cpp},
                                                     {Role::to_assembler, Dialect::as},
                                                     {Role::to_linker, Dialect::ld}};
  return kReceivers.contains(role) ? std::optional(kReceivers.at(role)) : std::nullopt;
}

class Parser {
 public:
  Parser(Dialect dialect, const Strings& words, int depth) : dialect_(dialect), words_(words), depth_(depth) {}

  Parsed parse() {
    while (next_ < words_.size()) {
      const size_t first = next_;
      std::vector<Option> options = read_argument();
      parsed_.arguments.push_back(
          {{words_.begin() + static_cast<long>(first), words_.begin() + static_cast<long>(next_)}, std::move(options)});
    }
    return std::move(parsed_);
  }

 private:
  // One option with its value, as the table has it.
  Option read_option(const Spelling* spelling) {
    const std::string& word = words_[next_++];
    if (spelling == nullptr) return {word.starts_with('-') ? Role::other : Role::input, word, dialect_, {""}};
    size_t length = spelling->name.size();
    if (word.size() > length || spelling->form == ValueForm::none || spelling->form == ValueForm::joined) {
      if (spelling->form == ValueForm::equals_or_next) ++length;
      return {spelling->role, word.substr(length), dialect_, {word.substr(0, length)}};
    }
    parsed_.lacks_value = next_ == words_.size();
    if (parsed_.lacks_value) return {Role::other, word, dialect_, {""}};
    return {spelling->role, words_[next_++], dialect_, {word, ""}};
  }

  // nvcc does not split its lists inside brackets or quotes. It gives what is for another tool to a shell, which also
  // splits at blanks.
  Strings items_of(const Option& option, const Spelling& spelling) const {
    if (!spelling.is_list) return {option.value};
    if (dialect_ != Dialect::nvcc) return split(option.value, ",");
    if (option.value.find_first_of("\\\"'[") != std::string::npos) return {option.value};
    return split(option.value, receiver_of(option.role) ? ", " : ",");
  }

  std::vector<Option> read_argument() {
    const Spelling* spelling = find_spelling(dialect_, words_[next_]);
    const Option whole = read_option(spelling);
    if (spelling == nullptr || parsed_.lacks_value) return {whole};
    std::vector<Option> options;
    if (!receiver_of(whole.role)) {
      for (const std::string& item : items_of(whole, *spelling))
        options.push_back({whole.role, item, dialect_, whole.lead});
    } else if (depth_ < kNestingLimit) {
      options = read_handed_on(whole, items_of(whole, *spelling));
    }
    return options.empty() ? std::vector<Option>{{Role::other, whole.value, dialect_, whole.lead}} : options;
  }

  // An option's value may come in the next argument, as in `-Xlinker -L -Xlinker folder`.
  std::vector<Option> read_handed_on(const Option& carrier, Strings items) {
    const auto parse_items = [&] { return Parser(*receiver_of(carrier.role), items, depth_ + 1).parse(); };
    Parsed inner = parse_items();
    const Spelling* following = next_ < words_.size() ? find_spelling(dialect_, words_[next_]) : nullptr;
    if (inner.lacks_value && following != nullptr && following->role == carrier.role) {
      append(items, items_of(read_option(following), *following));
      inner = parse_items();
    }
    std::vector<Option> options;
    for (const Argument& argument : inner.arguments) append(options, argument.options);
    for (Option& option : options) {
      Strings lead;
      for (const std::string& word : option.lead) append(lead, Option{.value = word, .lead = carrier.lead}.words());
      option.lead = lead;
    }
    return options;
  }

  Dialect dialect_;
  const Strings& words_;
  int depth_;
  size_t next_ = 0;
  Parsed parsed_;
};

std::string name_of_program(const std::string& word) {
  return word.substr(word.rfind('/') + 1);
}

// The place of the compiler in a command.
size_t count_launchers(const Strings& argv) {
  static const Strings kLaunchers = {"ccache", "sccache", "distcc", "icecc"};
  size_t count = 0;
  while (count + 1 < argv.size() && has_item(kLaunchers, name_of_program(argv[count])) &&
         !argv[count + 1].starts_with('-'))
    ++count;
  return count;
}

}  // namespace

Strings Option::words() const {
  Strings spelled = lead;
  spelled.back() += value;
  return spelled;
}

Invocation::Invocation(Dialect dialect, const Strings& flags)
    : dialect_(dialect), arguments_(Parser(dialect, flags, 0).parse().arguments) {}

Invocation Invocation::of_command(const Strings& argv) {
  if (argv.empty()) return {};
  // An nvcc may have any name, but then opsbuild names its host compiler.
  const Invocation as_nvcc = of_command(Dialect::nvcc, argv);
  const bool is_nvcc =
      name_of_program(argv[count_launchers(argv)]).starts_with("nvcc") || as_nvcc.has(Role::host_compiler);
  return is_nvcc ? as_nvcc : of_command(Dialect::cc, argv);
}

Invocation Invocation::of_command(Dialect dialect, const Strings& argv) {
  const size_t count = std::min(count_launchers(argv) + 1, argv.size());
  Invocation command(dialect, {});
  for (size_t i = 0; i < count; ++i)
    command.arguments_.push_back(
        {{argv[i]}, {{i + 1 < count ? Role::launcher : Role::program, argv[i], dialect, {""}}}});
  return command.with({argv.begin() + static_cast<long>(count), argv.end()});
}

Strings Invocation::words() const {
  Strings all;
  for (const Argument& argument : arguments_) append(all, argument.words);
  return all;
}

std::vector<Option> Invocation::options() const {
  std::vector<Option> all;
  for (const Argument& argument : arguments_) append(all, argument.options);
  return all;
}

std::vector<Option> Invocation::options(Roles roles) const {
  std::vector<Option> found;
  for (const Argument& argument : arguments_)
    std::ranges::copy_if(argument.options, std::back_inserter(found),
                         [&](const Option& o) { return roles.has(o.role); });
  return found;
}

Strings Invocation::values(Roles roles) const {
  Strings found;
  for (const Option& option : options(roles)) found.push_back(option.value);
  return found;
}

std::optional<std::string> Invocation::last(Roles roles) const {
  const Strings found = values(roles);
  return found.empty() ? std::nullopt : std::optional(found.back());
}

Invocation Invocation::rewritten(const std::function<bool(Option&)>& change) const {
  Invocation result(dialect_, {});
  for (const Argument& argument : arguments_) {
    std::vector<Option> kept;
    for (Option option : argument.options) {
      if (change(option)) kept.push_back(std::move(option));
    }
    if (kept == argument.options) {
      result.arguments_.push_back(argument);
      continue;
    }
    for (const Option& option : kept) result.arguments_.push_back({option.words(), {option}});
  }
  return result;
}

Invocation Invocation::without(Roles roles) const {
  return rewritten([&](const Option& option) { return !roles.has(option.role); });
}

Invocation Invocation::only(Roles roles) const {
  return rewritten([&](const Option& option) { return roles.has(option.role); });
}

Invocation Invocation::with(const Strings& more_flags) const {
  Invocation result = *this;
  append(result.arguments_, Invocation(dialect_, more_flags).arguments_);
  return result;
}

}  // namespace opsbuild
