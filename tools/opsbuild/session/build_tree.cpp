#include "session/build_tree.hpp"

#include "session/events.hpp"
#include "support/process.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// `ninja -n` would stop at the check of whether CMake must run again.
Strings objects_of_ninja(const protocol::BuildStep& step, const Machine& machine) {
  Strings question = {machine.ninja.path, "-t", "commands"};
  for (size_t i = 1; i < step.tool.size(); ++i) {
    const std::string& before = step.tool[i - 1];
    if (before == "-f") question.insert(question.begin() + 1, {before, step.tool[i]});
    const bool is_value = search("^-[Cfjkldw]$", before) || !build_tool_name({step.tool[i]}).empty();
    if (!is_value && !step.tool[i].starts_with('-')) question.push_back(step.tool[i]);
  }
  Strings objects;
  for (const std::string& line : split(run({question, step.build_folder}).output, "\n")) {
    const size_t at = line.rfind(" -o ");
    if (at == std::string::npos || !has_text(line, " -c ")) continue;
    const Strings rest = shell_split(line.substr(at + 4)).value_or(Strings());
    if (!rest.empty()) objects.push_back(rest[0]);
  }
  return objects;
}

// `make -n` runs some of a Makefile's commands, so only CMake's own lists are read.
Strings objects_of_cmake(const fs::path& folder) {
  const std::string rules = try_read_file(folder / "CMakeFiles/Makefile2").value_or("");
  Strings objects;
  for (const fs::path target : split(try_read_file(folder / "CMakeFiles/TargetDirectories.txt").value_or(""), "\n")) {
    if (!has_text(rules, "all: " + target.lexically_relative(folder).native() + "/all\n")) continue;
    for (const std::string& word : split(try_read_file(target / "cmake_clean.cmake").value_or(""), "\"")) {
      if (word.ends_with(".o")) objects.push_back(target.parent_path().parent_path() / word);
    }
  }
  return objects;
}

}  // namespace

std::string cmake_setting(std::string_view cache, const std::string& name) {
  const size_t at = cache.find("\n" + name + ":");
  if (at == std::string_view::npos) return "";
  const std::string_view line = cache.substr(at + 1, cache.find('\n', at + 1) - at - 1);
  return trim(line.substr(line.find('=') + 1));
}

BuildTree find_build_tree(const protocol::BuildStep& step, const fs::path& source) {
  const fs::path folder = step.build_folder;
  const std::string cache = try_read_file(folder / "CMakeCache.txt").value_or("");
  BuildTree tree{cmake_setting(cache, "CMAKE_PROJECT_NAME"), cmake_setting(cache, "CMAKE_HOME_DIRECTORY"),
                 "CMakeLists.txt"};
  if (tree.root.empty()) {
    const Json meson = read_as<Json>(folder / "meson-info/meson-info.json").value_or(Json::object());
    tree.root = meson.value("/directories/source"_json_pointer, folder.native());
    tree.description = meson.empty() ? "Makefile" : "meson.build";
  }
  tree.description = tree.root / tree.description;
  // A Makefile often lies in a folder of its own, beside the sources.
  if (tree.root == folder && !is_within(tidied(source), folder) && is_within(tidied(source), folder.parent_path()))
    tree.root = folder.parent_path();
  if (const protocol::PackageBuild package = current_package(); !package.name.empty()) {
    tree.name = package.name;
    tree.root = package.folder;
  }
  if (tree.name.empty()) tree.name = tree.description.parent_path().filename();
  return tree;
}

int count_planned_files(const protocol::BuildStep& step, const Machine& machine) {
  const fs::path folder = step.build_folder;
  const Strings objects =
      build_tool_name(step.tool) == "ninja" ? objects_of_ninja(step, machine) : objects_of_cmake(folder);
  return static_cast<int>(
      std::ranges::count_if(objects, [&](const std::string& object) { return !is_file(folder / object); }));
}

}  // namespace opsbuild
