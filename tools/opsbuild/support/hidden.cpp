#include "support/hidden.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <climits>
#include <mutex>

#include "support/private_files.hpp"
#include "support/sha256.hpp"

namespace opsbuild {
namespace {

constexpr size_t kHiddenLength = 17;

bool is_hidden_word(std::string_view word) {
  return word.size() == kHiddenLength && word[0] == '%' &&
         word.find_first_not_of("0123456789abcdef", 1) == std::string_view::npos;
}

// Every word that this process has hashed, so that most names are found again with no listing.
class HashedWords {
 public:
  std::string hash(std::string_view word) {
    const std::lock_guard lock(mutex_);
    const auto [entry, is_new] = hashes_.try_emplace(std::string(word));
    if (is_new) words_[entry->second = "%" + sha256(word).substr(0, kHiddenLength - 1)] = word;
    return entry->second;
  }

  // Empty if it is not known.
  std::string word(std::string_view hash) {
    const std::lock_guard lock(mutex_);
    const auto found = words_.find(std::string(hash));
    return found == words_.end() ? "" : found->second;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::string> hashes_;
  std::unordered_map<std::string, std::string> words_;
};

HashedWords& hashed_words() {
  static auto& words = *new HashedWords;  // never freed, because a thread may outlive main
  return words;
}

// The names in the paths that this process was given: its folder, its arguments and its variables.
const std::set<std::string>& given_names() {
  static const auto& names = *new auto([] {
    std::error_code gone;
    Strings texts = split(try_read_file("/proc/self/cmdline").value_or(""), std::string_view("\0", 1));
    texts.push_back(fs::current_path(gone));
    for (char** entry = environ; *entry != nullptr; ++entry) texts.emplace_back(*entry);
    std::set<std::string> found;
    for (const std::string& text : texts) {
      for (const char* separators : {"/:", "/:,= "}) {
        for (std::string& name : split(text.substr(std::min(text.find('/'), text.size())), separators)) {
          hashed_words().hash(name);
          found.insert(std::move(name));
        }
      }
    }
    return found;
  }());
  return names;
}

fs::path note_of_name(std::string_view hash) {
  return users_cache() / "names" / hash;
}

bool is_part_of_a_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || static_cast<unsigned char>(c) >= 0x80 ||
         has_text("_-+.%/", {&c, 1});
}

// A path may follow an option directly, as in -I/usr/include.
bool begins_a_path(std::string_view text, size_t at) {
  size_t word = at;
  while (word > 0 && is_part_of_a_word(text[word - 1])) --word;
  return text[at] == '/' && (word == at || (text[word] == '-' && !has_text(text.substr(word, at - word), "/")));
}

// A name may hold blanks and signs, so only the files can say where it ends. Empty if it is not to be hidden.
std::string_view private_name_at(std::string_view rest, const std::string& folder) {
  rest = rest.substr(0, std::min(rest.find('/'), size_t{NAME_MAX}));
  for (size_t length = rest.size(); length > 0; --length) {
    if (length < rest.size() && is_part_of_a_word(rest[length]) && rest[length] != '.') continue;
    const std::string name(rest.substr(0, length));
    if (is_file(folder + name)) return name.ends_with(".toml") ? rest.substr(0, length) : "";
    if (is_folder(folder + name) || given_names().contains(name)) return rest.substr(0, length);
  }
  return {};
}

}  // namespace

std::string hidden_word(std::string_view word) {
  return is_hidden_word(word) ? std::string(word) : hashed_words().hash(word);
}

std::string hidden_folders(std::string_view path) {
  std::string hidden;
  for (size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
    const std::string_view name = path.substr(0, slash);
    hidden.append(name.empty() || name == "." || name == ".." ? std::string(name) : hidden_word(name)).append("/");
    path.remove_prefix(slash + 1);
  }
  return hidden.append(path);
}

std::string hidden_path(std::string_view path) {
  std::string hidden = hidden_folders(std::string(path) + "/");
  hidden.pop_back();
  return hidden;
}

std::string hidden_if_outside(std::string_view path) {
  return path.starts_with('/') || path.starts_with("../") ? hidden_folders(path) : std::string(path);
}

bool has_hidden_name(std::string_view text) {
  return elided(text) != text;
}

void remember_unlisted_names(const fs::path& path) {
  for (fs::path inner = path; inner.has_relative_path() && users_cache().is_absolute(); inner = inner.parent_path()) {
    const fs::path folder = inner.parent_path();
    struct statfs system {};
    if (statfs(folder.c_str(), &system) != 0) continue;
    // An automounter lists only what is mounted at the moment.
    if (access(folder.c_str(), R_OK) == 0 && system.f_type != AUTOFS_SUPER_MAGIC) continue;
    try {
      const fs::path note = note_of_name(hidden_word(inner.filename().native()));
      make_private_folder(note.parent_path());
      replace_file(note, inner.filename().native());
    } catch (const fs::filesystem_error&) {
      // The name is then found only where a variable or an argument has it.
    }
  }
}

std::string Revealer::name_in(const std::string& folder, std::string_view name) {
  if (!is_hidden_word(name)) return std::string(name);
  given_names();
  if (hashed_words().word(name).empty() && listed_.insert(folder).second) {
    for (const fs::path& entry : list_folder(folder)) hashed_words().hash(entry.filename().native());
  }
  if (hashed_words().word(name).empty()) hashed_words().hash(try_read_stored(note_of_name(name), 4096).value_or(""));
  const std::string found = hashed_words().word(name);
  return found.empty() ? std::string(name) : found;
}

std::string Revealer::operator()(std::string_view path) {
  if (!path.starts_with('/') || !has_text(path, "/%")) return std::string(path);
  const size_t slash = path.rfind('/');
  const std::string hidden(path.substr(0, slash));
  if (!folders_.contains(hidden)) {
    std::string revealed = (*this)(hidden) + "/";
    folders_[hidden] = std::move(revealed);
  }
  const std::string& folder = folders_.at(hidden);
  const std::string_view name = path.substr(slash + 1);
  if (!is_hidden_word(name)) return folder + std::string(name);
  const auto [entry, is_new] = folders_.try_emplace(std::string(path));
  if (is_new) entry->second = folder + name_in(folder, name) + "/";
  return entry->second.substr(0, entry->second.size() - 1);
}

std::string hidden_in_text(std::string_view text) {
  static const Strings kEverybodys = {"bin", "dev", "etc", "include", "lib", "lib64", "local", "opt", "shm", "usr"};
  std::string hidden;
  for (size_t at = 0; at < text.size();) {
    if (!begins_a_path(text, at)) {
      hidden += text[at++];
      continue;
    }
    for (std::string folder; at < text.size() && text[at] == '/';) {
      folder += '/';
      std::string_view name = private_name_at(text.substr(++at), folder);
      const bool is_private = !name.empty() && name != "." && name != ".." && !has_item(kEverybodys, name);
      size_t end = at;
      while (end < text.size() && text[end] != '/' && is_part_of_a_word(text[end])) ++end;
      if (name.empty()) name = text.substr(at, end - at);
      hidden.append("/").append(is_private ? hidden_word(name) : std::string(name));
      folder += name;
      at += name.size();
    }
  }
  return hidden;
}

std::string revealed_in_text(std::string_view text) {
  Revealer reveal;
  std::string revealed;
  for (size_t at = 0; at < text.size();) {
    size_t end = at + 1;
    if (begins_a_path(text, at)) {
      for (size_t next = at; next < text.size() && is_part_of_a_word(text[next]); ++next) {
        if (is_hidden_word(text.substr(next, kHiddenLength))) end = next + kHiddenLength;
      }
    }
    revealed += reveal(text.substr(at, end - at));
    at = end;
  }
  return revealed;
}

std::string elided(std::string_view text) {
  std::string shown;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    while (text.substr(at, 1) == "/" && is_hidden_word(text.substr(at + 1, kHiddenLength))) at += kHiddenLength + 1;
    if (at == start) {
      shown += text[at++];
    } else {
      shown += "/...";
    }
  }
  return shown;
}

}  // namespace opsbuild
