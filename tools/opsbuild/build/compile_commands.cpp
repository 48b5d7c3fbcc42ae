#include "build/compile_commands.hpp"

#include <fmt/format.h>

#include <set>

#include "support/console.hpp"
#include "support/installation.hpp"
#include "support/json.hpp"
#include "support/private_files.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// Other build tools write a file of that name too.
bool is_our_compile_database(const Json& entries) {
  const auto is_ours = [](const Json& entry) {
    return entry.contains("arguments") && search("-[0-9a-f]{20}\\.o\"$", entry.value("output", Json()).dump());
  };
  return entries.is_array() && (entries.empty() || (is_ours(entries.front()) && is_ours(entries.back())));
}

// The toolkit's headers are among the command's own folders, so Clang must not look for a toolkit.
Strings command_for_clangd(const Compile& compile) {
  const fs::path prelude = own_file("templates/clangd/cuda_prelude.h");
  Strings argv = split(
      "clang++ -x cuda --cuda-host-only -nocudainc -nocudalib --cuda-path=/nonexistent -ferror-limit=0 "
      "-Xclang -fcuda-allow-variadic-functions",
      " ");
  append(argv, {"-include", prelude, "-idirafter", prelude.parent_path()});
  static const std::map<Role, std::string> kPassed = {{Role::define, "-D"},
                                                      {Role::undefine, "-U"},
                                                      {Role::include_folder, "-I"},
                                                      {Role::system_folder, "-isystem"},
                                                      {Role::forced_header, "-include"},
                                                      {Role::standard, "-std="}};
  for (const Option& option : Invocation::of_command(Dialect::nvcc, compile.argv).options()) {
    if (kPassed.contains(option.role)) argv.push_back(kPassed.at(option.role) + option.value);
  }
  append(argv, {"-c", compile.source});
  return argv;
}

// Returns false if the file is another tool's.
bool update_entries(const fs::path& file, const Json& ours) {
  const std::string earlier = try_read_stored(file, 1 << 30).value_or("");
  const Json stored = earlier.empty() ? Json::array() : parse_json(earlier);
  if (!is_our_compile_database(stored)) return false;
  std::set<Json> replaced;
  for (const Json& entry : ours) replaced.insert(entry["file"]);
  Json entries = Json::array();
  for (const Json& entry : stored) {
    const Json source = entry.is_object() ? entry.value("file", Json()) : Json();
    if (source.is_string() && !replaced.contains(source) && is_file(source.get<std::string>()))
      entries.push_back(entry);
  }
  entries.insert(entries.end(), ours.begin(), ours.end());
  if (entries != stored || earlier.empty()) replace_file(file, to_text(entries));
  return true;
}

Json entries_of(const Plan& plan, const fs::path& build_dir, const fs::path& only_project) {
  Json entries = Json::array();
  std::set<std::string> listed;
  for (const OpPlan& op : plan.ops) {
    if (!only_project.empty() && op.op.origin.file.parent_path() != only_project) continue;
    for (const Compile& compile : (op.compiled_separately ? *op.compiled_separately : op).compiles) {
      if (!listed.insert(compile.object).second) continue;
      const bool is_for_clangd = !only_project.empty() && compile.language == Language::cuda;
      entries.push_back({{"directory", build_dir.string()},
                         {"file", compile.source},
                         {"arguments", is_for_clangd ? command_for_clangd(compile) : compile.argv},
                         {"output", compile.object}});
    }
  }
  return entries;
}

bool update_build_dir(const fs::path& file, const Plan& plan) {
  const PrivateWriting commands_may_hold_secrets;
  plan.place_files_in(file.parent_path());
  return update_entries(file, entries_of(plan, file.parent_path(), {}));
}

}  // namespace

void write_compile_commands(const Plan& plan, const fs::path& build_dir, ProjectCommands wish) {
  constexpr const char* kName = "compile_commands.json";
  const auto warn = [](const fs::path& file, const std::string& fix) {
    print_warning({fmt::format("{} is left as it is, because opsbuild did not write it", file.string()), fix});
  };
  if (!update_build_dir(build_dir / kName, plan)) {
    warn(build_dir / kName, fmt::format("to get opsbuild's own, give it a folder to itself: `--build-dir {}`",
                                        shell_quote((build_dir / "opsbuild").string())));
  }
  std::set<fs::path> projects;
  for (const OpPlan& op : plan.ops) projects.insert(op.op.origin.file.parent_path());
  for (const fs::path& project : projects) {
    const fs::path file = project / kName;
    if (project.empty() || (wish == ProjectCommands::refresh && (!is_file(file) || fs::is_symlink(file)))) continue;
    try {
      const PrivateWriting commands_may_hold_secrets;
      if (!update_entries(file, entries_of(plan, build_dir, project)) && wish == ProjectCommands::create)
        warn(file, "delete it, and build again");
    } catch (const fs::filesystem_error& error) {
      if (wish == ProjectCommands::create) print_warning(file_problem(error));  // a read-only checkout still builds
    }
  }
}

}  // namespace opsbuild
