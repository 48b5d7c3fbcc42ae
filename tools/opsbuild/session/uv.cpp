#include "session/uv.hpp"

#include <toml++/toml.h>

namespace opsbuild {
namespace {

// How many words start uv; 0 for any other command.
size_t words_for_uv(const Strings& command) {
  if (fs::path(command.at(0)).filename() == "uv") return 1;
  return command.size() > 2 && command[1] == "-m" && command[2] == "uv" ? 3 : 0;
}

// Takes the option out, and returns its value.
std::string take_option(Strings& words, const std::string& name) {
  const auto found = std::ranges::find_if(
      words, [&](const std::string& word) { return word == name || word.starts_with(name + "="); });
  if (found == words.end() || (*found == name && found + 1 == words.end())) return "";
  std::string value = *found == name ? found[1] : found->substr(name.size() + 1);
  words.erase(found, found + (*found == name ? 2 : 1));
  return value;
}

bool holds_builds(const fs::path& bucket) {
  return search("^(sdists|builds|built-wheels|environments)-v|^opsbuild-|^\\.tmp", bucket.filename().native())
      .has_value();
}

fs::path cache_of_uv(const Strings& command, const Python& python) {
  for (const fs::path& uv :
       {find_program(words_for_uv(command) == 1 ? command[0] : "uv"), python.environment / "bin/uv"}) {
    if (!is_program(uv)) continue;
    const Outcome answer = run({{uv, "cache", "dir", "--color", "never"}});
    if (answer.ok()) return user_path(last_line(answer.output));
  }
  return {};
}

}  // namespace

UvCache::UvCache(Command& command, const Python& python) {
  Strings& words = command.argv;
  // The words after `uv run` may be its program's.
  const std::string named = words_for_uv(words) > 0 && !has_item(words, "run") ? take_option(words, "--cache-dir") : "";
  const fs::path cache = !variable("UV_NO_CACHE").empty() ? ""
                         : named.empty()                  ? cache_of_uv(words, python)
                                                          : user_path(named);
  try {
    if (words_for_uv(words) > 0 && !cache.empty()) fs::create_directories(cache);
    if (is_folder(cache)) {
      ScratchFolder::remove_abandoned(cache);
      view_.emplace(cache);
      for (const fs::path& bucket : list_folder(cache)) {
        const fs::path link = view_->path() / bucket.filename();
        if (bucket.filename() == "CACHEDIR.TAG") {
          fs::copy_file(bucket, link);  // `uv cache prune` takes no link for it
        } else if (!holds_builds(bucket)) {
          fs::create_symlink(bucket, link);
        }
      }
    }
  } catch (const fs::filesystem_error&) {
    view_.reset();
  }
  command.environment[view_ ? "UV_CACHE_DIR" : "UV_NO_CACHE"] = view_ ? view_->path().native() : "1";
  if (variable("UV_LINK_MODE") == "symlink") command.environment["UV_LINK_MODE"] = "copy";  // the view is soon gone
}

UvCache::~UvCache() {
  std::error_code made_meanwhile;
  for (const fs::path& bucket : view_ ? list_folder(view_->path()) : Paths()) {
    if (!fs::is_symlink(bucket, made_meanwhile) && !holds_builds(bucket))
      fs::rename(bucket, bucket.parent_path().parent_path() / bucket.filename(), made_meanwhile);
  }
}

bool UvCache::shows_no_build() const {
  const auto has_bucket = [&](const char* name) {
    return std::ranges::any_of(list_folder(view_->path()),
                               [&](const fs::path& bucket) { return bucket.filename().native().starts_with(name); });
  };
  // uv makes the first whenever it opens a cache.
  return view_ && has_bucket("sdists-v") && !has_bucket("builds-v");
}

void constrain_uv_builds(Command& command, const fs::path& file) {
  if (!is_file(file) || has_text(file.native(), " ")) return;  // uv separates the files with blanks
  command.environment["UV_BUILD_CONSTRAINT"] = trim(file.native() + " " + variable("UV_BUILD_CONSTRAINT"));
  // uv reads the variable only if it is not given the option.
  Strings& words = command.argv;
  const auto given = std::ranges::find_if(
      words, [](const std::string& word) { return search("^(-b|--build-constraints?(=.*)?)$", word).has_value(); });
  if (words_for_uv(words) > 0 && !has_item(words, "run") && given != words.end())
    words.insert(given, "--build-constraint=" + file.native());
}

std::optional<UvProject> uv_project_of(const Strings& command) {
  const auto start = command.begin() + static_cast<ptrdiff_t>(words_for_uv(command));
  if (start == command.begin()) return std::nullopt;
  UvProject project{{command.begin(), start}, "", {}, {}};
  Strings rest(start, command.end());
  fs::path folder = fs::current_path();
  for (const char* name : {"--directory", "--project"}) {
    const std::string value = take_option(rest, name);
    if (!value.empty()) append(project.uv, {name, value});
    folder = tidied(folder / value);
  }
  const auto subcommand = std::ranges::find_if(rest, [](const std::string& word) { return !word.starts_with('-'); });
  if (subcommand == rest.end() || !search("^(sync|lock|add|run)$", *subcommand)) return std::nullopt;
  project.subcommand = *subcommand;
  const auto changes_no_project = [](const std::string& word) {
    return search("^(--(no-project|script|isolated|no-sync|dry-run|check|check-exists|help)|-h)$", word).has_value();
  };
  // The words after a script or a module of `uv run` are its own.
  const auto program = std::find_if(subcommand + 1, rest.end(), [](const std::string& word) {
    return word.ends_with(".py") || word == "-m" || word == "--";
  });
  if (*subcommand == "run") rest.erase(program, rest.end());
  if (std::ranges::any_of(rest, changes_no_project)) return std::nullopt;
  for (const char* limit : {"--frozen", "--locked", "--offline", "--active"}) {
    if (has_item(rest, limit)) project.limits.emplace_back(limit);
  }
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    const std::optional<std::string> text = try_read_file(folder / "pyproject.toml");
    if (text && (project.root.empty() || has_text(*text, "[tool.uv.workspace]"))) project.root = folder;
  }
  if (project.root.empty()) return std::nullopt;
  const std::string active = has_item(rest, "--active") ? variable("VIRTUAL_ENV") : "";
  const std::string named = active.empty() ? variable("UV_PROJECT_ENVIRONMENT") : active;
  project.environment = project.root / (named.empty() ? ".venv" : named);
  return project;
}

Strings options_to_build_nothing(std::string_view lock) {
  Strings options;
  try {
    const toml::table table = toml::parse(lock);
    const toml::array none;
    for (const toml::node& node : table["package"].is_array() ? *table["package"].as_array() : none) {
      const toml::node_view package(node);
      const bool is_ready = package["wheels"].is_array();
      if (!is_ready) append_new(options, "--no-install-package=" + package["name"].value_or(std::string()));
    }
  } catch (const toml::parse_error&) {
    // uv says what is wrong with it.
  }
  return options;
}

}  // namespace opsbuild
