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
