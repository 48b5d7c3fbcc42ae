// What is done to the command line's words before CLI11 parses them, and to those that it leaves over.
// Only main.cpp includes this, so that CLI11 is compiled once.
#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace opsbuild {

inline constexpr char kShield = '\0';
inline constexpr const char* kEmptyValueAdvice =
    "if it comes from a shell variable, set that; for the default, leave it out";

inline bool takes_value(const CLI::App& app, std::string argument) {
  if (search("^-[vq]+[a-z]$", argument)) argument = {'-', argument.back()};  // as in `-vj 4`
  return std::ranges::any_of(app.get_subcommands({}), [&](const CLI::App* command) {
    const CLI::Option* option = command->get_option_no_throw(argument);
    return option != nullptr && option->get_items_expected_min() > 0;
  });
}

// Options may stand before the command, and with no command it is `build`.
inline void put_command_first(const CLI::App& app, Strings& arguments) {
  Strings commands;
  for (const CLI::App* command : app.get_subcommands({})) commands.push_back(command->get_name());
  std::ranges::sort(commands);
  auto word = arguments.begin();
  while (word != arguments.end() && word->starts_with('-'))
    word += takes_value(app, *word) && word + 1 != arguments.end() ? 2 : 1;
  if (word == arguments.end()) {
    const bool for_us = !arguments.empty() && has_item(Strings{"-h", "--help", "--version"}, arguments[0]);
    if (!for_us) arguments.insert(arguments.begin(), "build");
  } else if (*word == "help") {
    *word = "--help";
    if (word + 1 != arguments.end() && has_item(commands, word[1])) std::swap(word[0], word[1]);
  } else if (has_item(commands, *word)) {
    std::rotate(arguments.begin(), word, word + 1);
  } else {
    const std::string guess = nearest(*word, commands);
    throw usage_error(fmt::format("there is no command `{}`", *word),
                      fmt::format("{} To build an op, run `opsbuild build {}`",
                                  is_slip_for(*word, guess) ? fmt::format("did you mean `opsbuild {}`?", guess)
                                                            : fmt::format("the commands are {}.", join_prose(commands)),
                                  *word));
  }
}

// An unset shell variable gives one, and the option's default may then be the very thing that must not be touched.
inline void refuse_empty_values(const CLI::App& command, const Strings& arguments) {
  for (size_t i = 1; i < arguments.size() && arguments[i] != "--"; ++i) {
    const std::string name = arguments[i].substr(0, arguments[i].find('='));
    const CLI::Option* option = name.starts_with('-') ? command.get_option_no_throw(name) : nullptr;
    if (option == nullptr || !has_item(Strings{"FILE", "DIR", "EXE", "N", "DAYS", "SOURCE"}, option->get_type_name()))
      continue;
    if (name == arguments[i] && i + 1 == arguments.size()) continue;
    if (clean_value(name == arguments[i] ? arguments[i + 1] : arguments[i].substr(name.size() + 1)).empty()) {
      throw usage_error(fmt::format("the value of {} is empty", name),
                        fmt::format("{}; see `opsbuild {} --help`", kEmptyValueAdvice, command.get_name()));
    }
  }
}

inline void refuse_extras(const CLI::App& command) {
  Strings extras = command.remaining();
  std::erase(extras, "--");
  if (extras.empty()) return;
  Strings names;
  for (const CLI::Option* option : command.get_options()) names.push_back(option->get_name());
  const std::string typed = extras[0].substr(0, extras[0].find('='));
  const std::string guess = nearest(typed, names);
  throw usage_error(
      fmt::format("`opsbuild {}` does not take `{}`", command.get_name(), typed),
      fmt::format("{}`opsbuild {} --help` lists what it takes",
                  typed.starts_with('-') && is_slip_for(typed, guess) ? fmt::format("did you mean {}? ", guess)
                  : command.get_option_no_throw("COMMAND") != nullptr ? "put `--` before your command; "
                                                                      : "",
                  command.get_name()));
}

// In a list, CLI11 reads "[a,b]" as two words, and gives a meaning to "%%" and "{}". An ending that no argument can
// have keeps each word of a list as it was typed.
inline void shield_words(const CLI::App& command, Strings& arguments) {
  const auto is_list = [](const CLI::Option* option) { return option->get_allow_extra_args(); };
  if (command.get_options(is_list).empty()) return;
  bool are_words = false;
  for (size_t i = 1; i < arguments.size(); ++i) {
    if (are_words || !arguments[i].starts_with('-')) {
      arguments[i] += kShield;
    } else if (arguments[i] == "--") {
      are_words = true;
    } else if (takes_value(*command.get_parent(), arguments[i])) {
      ++i;
    }
  }
}

}  // namespace opsbuild
