#include "invocation/paths.hpp"

#include "support/quoting.hpp"

namespace opsbuild {
namespace {

class OptionFileWalk {
 public:
  OptionFileWalk(Dialect dialect, const fs::path& folder) : dialect_(dialect), folder_(folder) {}

  void add(const Invocation& invocation) {
    for (const Argument& argument : invocation.arguments()) {
      if (std::ranges::count(argument.options, Role::option_file, &Option::role) == 0) {
        append(words, argument.words);
        continue;
      }
      for (const Option& option : argument.options) {
        if (option.role != Role::option_file || !add_file(option)) append(words, option.words());
      }
    }
  }

  Strings words;
  Paths files;

 private:
  bool add_file(const Option& option) {
    constexpr size_t kFileLimit = 2000;  // GCC's own
    fs::path file = folder_ / option.value;
    if (!is_file(file) && !open_.empty()) file = open_.back().parent_path() / option.value;  // Clang looks there
    if (!is_file(file) || has_item(open_, file) || files.size() >= kFileLimit) return false;
    files.push_back(file);
    // What is meant for another tool, as in `-Wl,@FILE`, is handed on word by word.
    Option carrier = option;
    carrier.lead = option.lead.back().ends_with('@') ? option.lead : Strings{"@"};
    carrier.lead.back().pop_back();
    Strings content;
    for (const std::string& word : parse_option_file(try_read_file(file).value_or(""))) {
      carrier.value = word;
      append(content, carrier.words());
    }
    open_.push_back(file);
    add(Invocation(dialect_, content));
    open_.pop_back();
    return true;
  }

  Dialect dialect_;
  const fs::path& folder_;
  Paths open_;
};

}  // namespace

bool names_a_path(const Option& option, const fs::path& folder) {
  constexpr Roles kFolders = {kSearchFolders, Role::other_folder};
  constexpr Roles kFiles = {kForcedFiles, Role::option_file, Role::other_file, Role::input};
  if (option.value.empty() || option.value.starts_with('=')) return false;  // that stands for the system's root
  if (option.role == Role::toolchain) return is_taken(folder / option.value);
  return kFolders.has(option.role) || (kFiles.has(option.role) && is_file(folder / option.value));
}

Invocation with_absolute_paths(const Invocation& invocation, const fs::path& folder) {
  return invocation.rewritten([&](Option& option) {
    if (option.value.starts_with('/') || !names_a_path(option, folder)) return true;
    const bool keeps_slash = option.role == Role::other_folder && option.value.ends_with('/');
    option.value = tidied(folder / option.value) + (keeps_slash ? "/" : "");
    return true;
  });
}

Expanded expand_option_files(const Invocation& invocation, const fs::path& folder) {
  if (!invocation.has(Role::option_file)) return {invocation, {}};
  constexpr Roles kStart = {Role::launcher, Role::program};
  OptionFileWalk expansion(invocation.dialect(), folder);
  expansion.add(invocation.without(kStart));
  return {invocation.only(kStart).with(expansion.words), expansion.files};
}

Invocation without_anywhere(const Invocation& invocation, Roles roles, const fs::path& folder) {
  Invocation rest = invocation.without(roles);
  const Invocation expanded = expand_option_files(rest, folder).invocation;
  return expanded.has(roles) ? expanded.without(roles) : rest;
}

}  // namespace opsbuild
