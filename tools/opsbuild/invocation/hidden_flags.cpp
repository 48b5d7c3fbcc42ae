#include "invocation/hidden_flags.hpp"

#include "support/hidden.hpp"
#include "support/quoting.hpp"

namespace opsbuild {

Strings hidden_flags(Dialect dialect, const Strings& flags) {
  constexpr Roles kPublic = {kGpuArchs, Role::library, Role::optimization, Role::standard};
  const auto hide = [&](Option& option) {
    std::string& value = option.value;
    if (value.empty() || (kPublic.has(option.role) && !has_text(value, "/"))) return true;
    // The dash keeps an unknown option from being taken for a file.
    value = kSearchFolders.has(option.role) ? hidden_path(value)
            : value.starts_with('-')        ? "-" + hidden_word(value.substr(1))
                                            : hidden_word(value);
    return true;
  };
  return Invocation(dialect, flags).rewritten(hide).words();
}

std::string without_values(std::string text, const std::vector<Strings>& commands) {
  constexpr size_t kShortestSecret = 6;
  const auto mask = [&](const Invocation& flags, bool is_from_variable) {
    for (const std::string& setting : flags.values({Role::define, Role::other})) {
      const size_t equals = setting.find('=');
      const std::string value = clean_value(setting.substr(equals + 1));
      if (equals == std::string::npos || value.size() < kShortestSecret || value.starts_with('/')) continue;
      text = replace_all(std::move(text), setting, setting.substr(0, equals) + "=***");
      // A compiler may quote the value alone. But a project's unquoted value is most often the name of a type.
      if (is_from_variable || value != setting.substr(equals + 1)) text = replace_all(std::move(text), value, "***");
      // It may also quote one word of the value.
      for (const std::string& word : is_from_variable ? split(value, "-+./:@,") : Strings()) {
        if (word.size() >= kShortestSecret) text = replace_all(std::move(text), word, "***");
      }
    }
    // The value of an option that the table lacks passes for a file.
    for (const std::string& word : is_from_variable ? flags.values(Role::input) : Strings()) {
      const bool is_a_name = word.find_first_of("./") != std::string::npos || !find_program(word).empty();
      if (word.size() >= kShortestSecret && !is_a_name) text = replace_all(std::move(text), word, "***");
    }
  };
  for (const char* name :
       {"CXX", "CC", "CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"})
    mask({std::string_view(name).starts_with("NVCC_") ? Dialect::nvcc : Dialect::cc,
          shell_split(variable(name)).value_or(split(variable(name), kBlanks))},
         true);
  for (const Strings& command : commands) mask(Invocation::of_command(command), false);
  return text;
}

}  // namespace opsbuild
