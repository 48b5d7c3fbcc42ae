#include "inputs/observer.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <unordered_set>

#include "machine/compiler.hpp"
#include "machine/search_path.hpp"
#include "support/process.hpp"

namespace opsbuild {
namespace {

constexpr const char* kLocalHeaders = "/usr/local/include";  // the compiler searches it, but the user fills it

std::string key_of(const Lookup& lookup) {
  return fmt::format("{}\n{}\n{}\n{}{}{}{}", lookup.asker, lookup.names[0], lookup.found, lookup.is_quoted,
                     lookup.is_next, lookup.is_optional, join(lookup.folders, "\n"));
}

}  // namespace

void StepInputs::add(const StepInputs& other) {
  for (const auto& [path, state] : other.own) add_state(own, path, state);
  for (const auto& [path, state] : other.system) add_state(system, path, state);
  reads_clock |= other.reads_clock;
  if (unknown_input.empty()) unknown_input = other.unknown_input;
  append(lookups.own, other.lookups.own);
  lookups.system_names.insert(other.lookups.system_names.begin(), other.lookups.system_names.end());
  for (const auto folders : {&Lookups::quoted_folders, &Lookups::include_folders, &Lookups::late_folders,
                             &Lookups::library_folders, &Lookups::system_folders}) {
    for (const std::string& folder : other.lookups.*folders) append_new(lookups.*folders, folder);
  }
}

void StepInputs::drop_repeated_lookups() {
  std::unordered_set<std::string> seen;
  std::erase_if(lookups.own, [&](const Lookup& lookup) { return !seen.insert(key_of(lookup)).second; });
}

Observer::Observer(const PlainPaths& links, const Machine& machine, fs::path work, FileHashes& hashes, Time start)
    : links_(links), machine_(machine), work_(std::move(work)), hashes_(hashes), start_(start) {
  Paths includes = machine.torch.include_dirs;
  append(includes, machine.toolkit.include_dirs);
  append(includes, machine.toolkit.extra_include_dirs);
  if (!machine.python.include_dir.empty()) includes.push_back(machine.python.include_dir);
  Paths libraries = {"/lib64", "/usr/lib64"};
  append(libraries, machine.torch.library_dirs);
  append(libraries, machine.toolkit.library_dirs);
  append(libraries, machine.toolkit.extra_library_dirs);
  for (const fs::path& wheel : machine.torch.nvidia_dirs) {
    includes.push_back(wheel / "include");
    libraries.push_back(wheel / "lib");
  }
  for (const fs::path& folder : includes) system_include_folders_.insert(resolved(folder));
  for (const fs::path& folder : libraries) system_library_folders_.insert(resolved(folder));
}

std::string Observer::real_path(const std::string& path, const fs::path& folder) const {
  const std::string real = folder.empty() ? links_.real_path(path) : (folder / path).native();
  return real.starts_with('/') && !is_within(real, work_) ? tidied(real) : "";
}

const std::optional<Observer::FileId>& Observer::id_of(const std::string& path) {
  const auto [entry, is_new] = ids_.try_emplace(path);
  struct stat status {};
  if (is_new && stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode))
    entry->second = {status.st_dev, status.st_ino};
  return entry->second;
}

std::string Observer::ask(Command command) const {
  command.timeout_s = 0;  // the step itself has no time limit either
  if (shared_answers_.empty()) return run(command).output;
  Strings key = toolchain_variables();
  append(key, command.argv);
  append(key, {command.folder, variable("PATH")});
  // The answer says which folders exist, and a build makes some as it goes.
  for (const std::string& folder : Invocation::of_command(command.argv).values(kHeaderFolders))
    key.push_back(is_folder(command.folder / folder) ? resolved(command.folder / folder) : "");
  for (std::string& word : key) word = replace_all(word, work_.native(), "");
  const fs::path file = shared_answers_ / hash_words(key);
  if (const std::optional<std::string> answer = try_read_file(file)) return *answer;
  const Outcome outcome = run(command);
  if (outcome.ok()) replace_file(file, outcome.output);
  return outcome.output;
}

const std::string& Observer::output_of(const Strings& argv, const fs::path& folder) {
  const auto [entry, is_new] = outputs_.try_emplace({argv, folder});
  if (!is_new) return entry->second;
  return entry->second = ask(compiler_command(argv, work_, folder));
}

void Observer::learn_folders_of(const Strings& compiler) {
  if (!known_compilers_.insert(compiler).second) return;
  const auto answer_to = [&](const Strings& arguments) {
    // CXX may have flags after the compiler's name, and the folders in those are the user's.
    Command command =
        compiler_command(Invocation::of_command(Dialect::cc, compiler).without(kSearchFolders).words(), work_);
    append(command.argv, arguments);
    for (const char* name : kFolderVariables) command.environment[name] = "";
    return ask(command);
  };
  const IncludePath path = parse_include_path(answer_to({"-E", "-v", "-x", "c++", "/dev/null"}));
  for (const Strings& folders : {path.angled, path.passed_over}) {
    for (const std::string& folder : folders) system_include_folders_.insert(resolved(work_ / folder));
  }
  for (const std::string& folder :
       parse_linker_command(answer_to({"-###", "-shared", "/dev/null"})).values(Role::library_folder)) {
    system_library_folders_.insert(resolved(work_ / folder));
  }
}

Owner Observer::owner_of_folder(const std::string& folder) const {
  const fs::path real = resolved(folder);
  const bool is_listed = system_include_folders_.contains(real) || system_library_folders_.contains(real);
  return is_listed && real != kLocalHeaders ? Owner::system : Owner::op;
}

Owner Observer::owner_of_file(const std::string& file) const {
  fs::path folder = resolved(fs::path(file).parent_path());
  if (system_library_folders_.contains(folder)) return Owner::system;
  while (folder.has_relative_path() && !system_include_folders_.contains(folder)) folder = folder.parent_path();
  return folder.has_relative_path() ? owner_of_folder(folder) : Owner::op;
}

// This goes by the file's change time (ctime), because no program can set that back as it can the modification time.
bool Observer::changed_during_build(const std::string& file) const {
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return true;
  const int64_t changed_ns = status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec;
  const auto ns = [](Time time) { return std::chrono::nanoseconds(time.time_since_epoch()).count(); };
  return changed_ns >= ns(start_) && changed_ns <= ns(std::chrono::system_clock::now());
}

std::string Observer::state_as_read(const std::string& file) {
  const std::string& hash = hashes_.of(file);
  return hash.empty() || changed_during_build(file) ? kChangedDuringBuild : hash;
}

void Observer::add_file(const std::string& file, Owner owner, StepInputs& inputs) {
  add_state(owner == Owner::op ? inputs.own : inputs.system, file, state_as_read(file));
}

void Observer::add_absence(const SearchFolder& folder, const std::string& name, StepInputs& inputs) {
  // Other machines have other things under /usr/local, and that must not make an op stale there.
  Snapshot& snapshot = folder.owner == Owner::op && folder.path != kLocalHeaders ? inputs.own : inputs.system;
  const std::string path = fmt::format("{}/{}", folder.path, name);
  // setuptools always names this folder, which `python -m venv` makes and uv does not. Objects serve both.
  const bool may_appear = folder.path == machine_.python.environment / "include";
  const size_t first = may_appear ? path.find('/', folder.path.size() + 1) : folder.path.size();
  for (size_t slash = first; slash != std::string::npos; slash = path.find('/', slash + 1)) {
    if (!hashes_.exists(path.substr(0, slash + 1)))
      return add_state(snapshot, tidied(path.substr(0, slash)) + "/", kAbsent);
  }
  add_state(snapshot, tidied(path), kAbsent);
}

// Any word may be a file's name: a whole path, or one that is meant from the script's folder or from HOME.
void Observer::add_files_of_script(const fs::path& program, StepInputs& inputs) {
  constexpr size_t kScriptLimitBytes = 1 << 20;
  const std::string text = try_read_stored(program, kScriptLimitBytes).value_or("");
  if (text.starts_with("\x7f"
                       "ELF"))
    return;
  for (const std::string& word : split(text, " \t\r\n\"'`()<>|&;,=@{}")) {
    const std::string name = word.substr(word.starts_with('$') || word.starts_with('~') ? word.find('/') + 1 : 0);
    for (const fs::path& folder : {fs::path(), resolved(program).parent_path(), fs::path(variable("HOME"))}) {
      const std::string path = tidied(folder.native() + "/" + name);
      const bool is_real = !is_within(path, "/proc") && !is_within(path, "/sys");
      // A file that has just been written is an output, such as a log.
      if (is_real && id_of(path) && !changed_during_build(path) && !hashes_.of(path).empty())
        add_file(path, Owner::system, inputs);
    }
  }
}

void Observer::add_named_files(const Invocation& command, const fs::path& folder, StepInputs& inputs) {
  const Expanded expanded = expand_option_files(command, folder_or_work(folder));
  for (const fs::path& file : expanded.files) {
    const std::string path = real_path(is_within(file, work_) ? file.lexically_relative(work_) : file);
    if (!path.empty()) add_file(path, Owner::op, inputs);
  }
  for (const std::string& program : command.values({Role::program, Role::host_compiler}))
    add_files_of_script(find_program(program), inputs);
  // The table cannot know every option that names a file, so whatever looks like a path is tried.
  constexpr Roles kNoInputs = {Role::launcher, Role::program, Role::define, Role::host_compiler};
  for (const Option& option : expanded.invocation.without(kNoInputs).options()) {
    const std::string& value = option.value;
    if (!has_text(value, "/") && !names_a_path(option, folder_or_work(folder))) continue;
    Strings pieces = split(value, ",=");
    append(pieces, {value, value.substr(std::min(value.find('/'), value.size()))});
    for (const std::string& piece : pieces) {
      const std::string path = real_path(piece, folder);
      // A file that has just been written is an output, such as a linker's map.
      const bool is_input = id_of(path) && !changed_during_build(path);
      if (is_input && !inputs.own.contains(path) && !inputs.system.contains(path))
        add_file(path, owner_of_file(path), inputs);
    }
  }
}

}  // namespace opsbuild
