#include "support/environment.hpp"

#include <fmt/format.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

#include "support/error.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// `user` is empty for the current one. As in the shell, HOME comes before the user database. Empty if there is none.
std::string home_folder(const std::string& user) {
  if (user.empty() && !variable("HOME").empty()) return variable("HOME");
  const passwd* entry = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
  return entry == nullptr ? "" : entry->pw_dir;
}

}  // namespace

std::string clean_value(std::string_view value) {
  std::string text = trim(value);
  const bool quoted = text.size() >= 2 && (text[0] == '"' || text[0] == '\'');
  if (quoted && text.find(text[0], 1) == text.size() - 1) return trim(text.substr(1, text.size() - 2));
  return text;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return clean_value(value == nullptr ? "" : value);
}

Strings variable_words(const char* name) {
  const std::optional<Strings> words = shell_split(variable(name));
  if (!words) throw usage_error(fmt::format("{} has an unclosed quote", name), "close the quote");
  return *words;
}

Paths variable_paths(const char* name) {
  Paths paths;
  for (const std::string& entry : split(variable(name), ":")) {
    if (const std::string path = clean_value(entry); !path.empty()) append_new(paths, user_path(path));
  }
  return paths;
}

fs::path user_path(std::string_view text) {
  std::string expanded(text);
  if (text.starts_with('~')) {
    const size_t end = std::min(text.find('/'), text.size());
    if (const std::string home = home_folder(expanded.substr(1, end - 1)); !home.empty())
      expanded.replace(0, end, home);
  }
  fs::path path;
  for (const fs::path& part : fs::absolute(expanded)) {
    if (part != "." && !part.empty()) path /= part;
  }
  return path;
}

bool is_program(const fs::path& file) {
  std::error_code unreadable;
  return fs::is_regular_file(file, unreadable) && access(file.c_str(), X_OK) == 0;
}

fs::path find_program(const std::string& name) {
  if (has_text(name, "/")) return is_program(user_path(name)) ? user_path(name) : fs::path();
  for (const fs::path& folder : variable_paths("PATH")) {
    if (is_program(folder / name)) return folder / name;
  }
  return {};
}

double probe_timeout_s() {
  const std::string text = variable("OPSBUILD_PROBE_TIMEOUT");
  if (text.empty()) return 60;
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(seconds > 0 && seconds < 1e6)) {
    throw usage_error(fmt::format("OPSBUILD_PROBE_TIMEOUT is `{}`, which is not a number of seconds", text),
                      "unset it, or set it like OPSBUILD_PROBE_TIMEOUT=120");
  }
  return seconds;
}

}  // namespace opsbuild
