#include "inputs/compile_inputs.hpp"

#include <fmt/format.h>

#include <deque>
#include <unordered_set>

#include "inputs/header_tests.hpp"
#include "machine/compiler.hpp"
#include "machine/search_path.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// The host compiler's command for preprocessing, without its source and its output.
Invocation find_preprocessor(const Compile& compile, Observer& observer) {
  Invocation command = compile.command;
  if (compile.language == Language::cuda) {
    Strings words = command.without({Role::seed, Role::language}).words();
    append(words, {"--dryrun", "-x", "cu", "-c", "/dev/null", "-o", "dry_run.o"});
    const Strings lines = split(observer.output_of(words, compile.folder), "\n");
    const auto line =
        std::ranges::find_if(lines, [](const std::string& l) { return l.starts_with("#$ ") && has_text(l, " -E "); });
    words = line == lines.end() ? Strings() : shell_split(line->substr(3)).value_or(Strings());
    words.erase(std::ranges::find(words, "/dev/null"), words.end());
    if (!words.empty() && !has_text(words[0], "/")) words[0] = find_program(words[0]);
    command = Invocation::of_command(Dialect::cc, words);
  }
  return expand_option_files(command, observer.folder_or_work(compile.folder)).invocation.without(Role::depfile);
}

std::string folder_of(const std::string& file) {
  return file.substr(0, file.rfind('/'));
}

// Repeats the header searches of one compile that has ended. Call `run` once.
//
// It asks the compiler for its search path, and reads the dependency file to learn which headers were really used. Then
// it starts from the sources and follows each #include to the file that the compiler must have found, noting every
// folder that was tried before. A header that the dependency file lists but no #include led to is accounted for last,
// so every file that was read ends up among the inputs.
class HeaderSearch {
 public:
  HeaderSearch(Observer& observer, std::map<Observer::FileId, Directives>& directives, const Compile& compile)
      : observer_(observer),
        directives_(directives),
        compile_(compile),
        preprocessor_(find_preprocessor(compile, observer)) {}

  CompileInputs run() {
    read_search_path();
    read_depfile();
    for (const std::string& source : compile_.joined.empty() ? Strings{compile_.source} : compile_.joined) {
      reach({.path = tidied(source), .is_source = true});
    }
    for (const std::string& name : preprocessor_.values(kForcedFiles)) look_up_forced(name);
    follow_includes();
    look_up_macro_values();
    look_up_the_rest();
    if (may_include_in_assembly_) add_assembler_includes();
    observer_.add_named_files(compile_.command, compile_.folder, inputs_);
    inputs_.reads_clock |= parse_directives(join(preprocessor_.values(Role::define), " ")).may_read_clock;
    if (may_test_for_headers_ || has_text(join(preprocessor_.values(Role::define), " "), "has_include")) {
      Strings texts;
      for (const std::string& file : own_files_) texts.push_back(try_read_file(file).value_or(""));
      inputs_.unknown_input = test_of_unknown_header(texts, preprocessor_.values(Role::define));
    }
    return {std::move(inputs_), has_overlooked_};
  }

 private:
  struct File {
    std::string path;  // empty for the command line
    Owner owner = Owner::op;
    bool is_source = false;  // only a source or the command line can bring in a precompiled header
  };

  std::string real_path(const std::string& name) const { return observer_.real_path(name, compile_.folder); }

  const char* language() const {
    return compile_.language == Language::c          ? "c"
           : compile_.language == Language::assembly ? "assembler-with-cpp"
                                                     : "c++";
  }

  void read_search_path() {
    const std::optional<std::string> program = preprocessor_.last(Role::program);
    if (!program) return;
    observer_.learn_folders_of(compile_.language == Language::cuda ? Strings{*program}
                                                                   : compiler_argv(observer_.machine().compiler));
    Strings argv = preprocessor_.without(kForcedFiles).words();
    append(argv,
           {"-E", "-v", "-x", language(), "/dev/null", "-o", observer_.output_path("search_path.ii", compile_.folder)});
    const IncludePath path = parse_include_path(observer_.output_of(argv, compile_.folder));
    const auto add = [&](const Strings& names, std::vector<SearchFolder>& folders, Strings& own) {
      for (const std::string& name : names) {
        const std::string folder = real_path(name);
        if (folder.empty()) continue;
        folders.push_back({folder, observer_.owner_of_folder(folder)});
        append_new(folders.back().owner == Owner::op ? own : inputs_.lookups.system_folders, folder);
      }
    };
    add(path.quoted, quoted_, inputs_.lookups.quoted_folders);
    add(path.angled, angled_, inputs_.lookups.include_folders);
    const auto first_of_system = std::ranges::find(angled_, Owner::system, &SearchFolder::owner);
    for (auto folder = first_of_system; folder != angled_.end(); ++folder) {
      if (folder->owner == Owner::op) inputs_.lookups.late_folders.push_back(folder->path);
    }
    add(path.passed_over, passed_over_, inputs_.lookups.include_folders);
  }

  void read_depfile() {
    const std::optional<std::string> depfile = try_read_file(observer_.work() / (compile_.object + ".d"));
    // A .s file is not preprocessed, and has none.
    if (!depfile && !compile_.source.ends_with(".s")) inputs_.system["the headers of " + compile_.object] = "unknown";
    for (const std::string& name : parse_depfile(depfile.value_or(""))) {
      const std::string path = real_path(name);
      if (const auto& id = observer_.id_of(path)) {
        read_.emplace(*id, path);
      } else if (!path.empty() && path != "/dev/null") {
        observer_.add_file(path, observer_.owner_of_file(path), inputs_);  // it is gone, or we misread its name
      }
    }
  }

  bool was_read(const std::string& path) {
    const auto& id = observer_.id_of(path);
    return id && read_.contains(*id);
  }

  void reach(const File& file) {
    if (!visited_.insert(file.path).second) return;
    observer_.add_file(file.path, file.owner, inputs_);
    if (const auto& id = observer_.id_of(file.path)) {
      reached_.insert(*id);
      waiting_.push_back(file);
    }
  }

  void follow_includes() {
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const File file = waiting_.front();
      const auto [entry, is_new] = directives_.try_emplace(*observer_.id_of(file.path));
      if (is_new) entry->second = parse_directives(try_read_file(file.path).value_or(""));
      const Directives& directives = entry->second;
      for (const Include& include : directives.includes) look_up(include, file);
      may_include_in_assembly_ |= directives.may_include_in_assembly;
      inputs_.reads_clock |= directives.may_read_clock;
      if (file.owner == Owner::system) continue;
      own_files_.push_back(file.path);
      may_test_for_headers_ |= directives.may_test_for_headers;
      append(macro_values_, directives.macro_values);
      if (directives.uses_macro_as_name) macro_users_.push_back(file);
      if (directives.tests_macro_as_name) macro_testers_.insert(file.path);
    }
  }

  std::vector<SearchFolder> folders_for(const Include& include, const File& asker) const {
    if (include.name.starts_with('/')) return {{"", observer_.owner_of_file(include.name)}};
    std::vector<SearchFolder> folders;
    if (include.is_quoted && !asker.path.empty() && !include.is_next)
      folders.push_back({folder_of(asker.path), asker.owner});
    if (include.is_quoted) append(folders, quoted_);
    append(folders, angled_);
    if (!include.is_next) return folders;
    const auto own =
        std::ranges::find_if(folders, [&](const SearchFolder& f) { return is_within(asker.path, f.path); });
    if (own != folders.end()) folders.erase(folders.begin(), own + 1);
    return folders;
  }

  // GCC takes NAME.gch in place of NAME, and then lists neither. Clang does so for -include, and with NAME.pch too.
  bool add_precompiled(const SearchFolder& folder, const std::string& name, const File& asker) {
    bool exists = false;
    for (const char* ending : {".gch", ".pch"}) {
      if (std::string_view(ending) == ".pch" && !asker.path.empty()) continue;
      const std::string path = fmt::format("{}/{}{}", folder.path, name, ending);
      const Paths files = observer_.id_of(path) ? Paths{path} : list_folder(path);
      for (const fs::path& file : files) observer_.add_file(tidied(file), Owner::op, inputs_);
      if (files.empty()) observer_.add_absence(folder, name + ending, inputs_);
      exists |= !files.empty();
    }
    return exists;
  }

  // With `#pragma once`, GCC takes a copy of a header that it has read for that header, and does not list the copy.
  bool is_copy_of_a_read_file(const std::string& path) {
    if (read_hashes_.empty()) {
      for (const auto& [id, file] : read_) read_hashes_.insert(observer_.hashes().of(file));
    }
    return read_hashes_.contains(observer_.hashes().of(path));
  }

  void look_up(const Include& include, const File& asker) {
    const bool depends_on_asker = include.is_quoted || include.is_next || asker.owner == Owner::op;
    if (!asked_
             .insert(fmt::format("{}\n{}\n{}{}{}", include.name, depends_on_asker ? asker.path : "", include.is_quoted,
                                 include.is_next, include.is_optional))
             .second) {
      return;
    }
    const std::vector<SearchFolder> folders = folders_for(include, asker);
    const auto path_in = [&](const SearchFolder& folder) { return tidied(folder.path + "/" + include.name); };
    const auto has_it = [&](const SearchFolder& folder) { return observer_.id_of(path_in(folder)).has_value(); };
    const auto hit = std::ranges::find_if(folders, has_it);
    const bool is_found = hit != folders.end();
    const std::string path = is_found ? path_in(*hit) : "";
    const bool is_own = is_found && hit->owner == Owner::op;

    bool is_used = is_found && (was_read(path) || (is_own && is_copy_of_a_read_file(path)));
    for (auto folder = folders.begin(); asker.is_source && folder != folders.end() && folder <= hit; ++folder) {
      if (folder->owner == Owner::op) is_used |= add_precompiled(*folder, include.name, asker) && is_found;
    }
    if (is_own && !is_used &&
        std::any_of(hit, folders.end(), [&](const SearchFolder& f) { return was_read(path_in(f)); })) {
      has_overlooked_ = true;
      is_used = observer_.changed_during_build(path);
    }
    if (!is_used && !include.is_optional) return;  // a branch that was not taken

    for (auto folder = folders.begin(); folder != hit; ++folder) observer_.add_absence(*folder, include.name, inputs_);
    for (const SearchFolder& folder : include.name.starts_with('/') ? std::vector<SearchFolder>() : passed_over_) {
      if (!has_it(folder)) observer_.add_absence(folder, include.name, inputs_);
      // This path is a second name for a folder, and may be a link that is pointed elsewhere later.
      if (has_it(folder) && was_read(path_in(folder)) && folder.owner == Owner::op)
        observer_.add_file(path_in(folder), folder.owner, inputs_);
    }
    if (is_used) reach({path, hit->owner});
    if (is_found && !is_used) {
      add_state(is_own ? inputs_.own : inputs_.system, path,
                observer_.changed_during_build(path) ? kChangedDuringBuild : kPresent);
    }

    if (is_own || asker.owner == Owner::op) {
      const auto system_has_it = [&](const SearchFolder& folder) {
        return folder.owner == Owner::system && has_it(folder);
      };
      Strings searched;  // The compiler does not say where an absent folder would come, so it counts as first.
      for (const SearchFolder& folder : passed_over_) {
        if (folder.owner == Owner::op && !is_folder(folder.path)) searched.push_back(folder.path + "/");
      }
      for (auto folder = folders.begin(); folder != folders.end() && folder <= hit; ++folder) {
        if (folder->owner == Owner::op) searched.push_back(folder->path + "/");
      }
      inputs_.lookups.own.push_back({.asker = asker.owner == Owner::op ? asker.path : "",
                                     .names = {include.name},
                                     .is_quoted = include.is_quoted,
                                     .is_next = include.is_next,
                                     // A header that a system header only tests for is not the op's own.
                                     .is_optional = include.is_optional && asker.owner == Owner::op,
                                     .found = is_own ? path : "",
                                     .hides = std::any_of(hit, folders.end(), system_has_it),
                                     .folders = searched});
    } else if (!include.is_next && !(include.is_quoted && hit == folders.begin())) {
      inputs_.lookups.system_names.insert(include.name);
    }
  }

  // The compiler first looks for it where it runs.
  void look_up_forced(const std::string& name) {
    std::string path = real_path(name);
    const bool is_the_plans = path.empty() && is_file(observer_.work() / name);
    if (is_the_plans || path == tidied(compile_.source)) return;
    if (!name.starts_with('/') && !observer_.id_of(path)) {
      observer_.add_absence({compile_.folder.empty() ? compile_.root : compile_.folder}, name, inputs_);
      path = name;
    }
    look_up({.name = path, .is_quoted = true}, {.path = "", .is_source = true});
  }

  void look_up_macro_values() {
    for (const std::string& define : preprocessor_.values(Role::define)) {
      if (const auto value = parse_header_name(define.substr(define.find('=') + 1))) macro_values_.push_back(*value);
    }
    for (const File& user : std::vector(macro_users_)) {
      for (Include value : std::vector(macro_values_)) {
        value.is_optional = macro_testers_.contains(user.path);
        look_up(value, user);
      }
    }
    follow_includes();
  }

  // A file whose name was put together by macros is taken to have been asked for by each name that would find it.
  void look_up_the_rest() {
    Strings rest;
    for (const auto& [id, path] : read_) {
      if (!reached_.contains(id)) rest.push_back(path);
    }
    std::ranges::sort(rest);
    for (const std::string& path : rest) {
      if (reached_.contains(*observer_.id_of(path))) continue;
      const Owner owner = observer_.owner_of_file(path);
      std::vector<File> askers = macro_users_;
      askers.push_back({"", Owner::system});
      for (const File& asker : askers) {
        for (const SearchFolder& folder : folders_for({.name = "", .is_quoted = true}, asker)) {
          for (const std::string& start : {folder.path, resolved(folder.path).native()}) {
            if (path.starts_with(start + "/"))
              look_up({.name = path.substr(start.size() + 1), .is_quoted = true}, asker);
          }
        }
      }
      if (!reached_.contains(*observer_.id_of(path))) {
        reach({path, owner});
        if (owner == Owner::op) inputs_.lookups.own.push_back({.asker = "", .names = {path}, .found = path});
      }
      follow_includes();
    }
  }

  // Macros often put these names together, so they are read from the preprocessor's output.
  void add_assembler_includes() {
    Strings argv = preprocessor_.words();
    const std::string output = compile_.object + ".ii";
    append(argv, {"-E", "-P", "-x", language(), compile_.source, "-o", observer_.output_path(output, compile_.folder)});
    observer_.output_of(argv, compile_.folder);
    // The assembler looks where it runs, in the compiler's -I folders and in its own. Their order differs between
    // compilers, so all count.
    std::vector<SearchFolder> folders;
    if (!compile_.folder.empty()) folders.push_back({compile_.folder});
    for (const std::string& named : preprocessor_.values(Role::include_folder)) {
      const std::string folder = real_path(named);
      if (folder.empty()) continue;
      folders.push_back({folder, observer_.owner_of_folder(folder)});
      if (folders.back().owner == Owner::op) append_new(inputs_.lookups.include_folders, folder);
    }
    Strings names = parse_assembler_includes(try_read_file(observer_.work() / output).value_or(""));
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string name = names[i];
      for (const SearchFolder& folder : name.starts_with('/') ? std::vector<SearchFolder>(1) : folders) {
        const std::string path = tidied(folder.path + "/" + name);
        if (!observer_.id_of(path)) {
          observer_.add_absence(folder, name, inputs_);
          continue;
        }
        observer_.add_file(path, folder.owner, inputs_);
        inputs_.lookups.own.push_back({.asker = "", .names = {name}, .found = path, .folders = {folder.path + "/"}});
        for (const std::string& inner : parse_assembler_includes(MappedFile(path).bytes())) append_new(names, inner);
      }
    }
  }

  Observer& observer_;
  std::map<Observer::FileId, Directives>& directives_;
  const Compile& compile_;
  Invocation preprocessor_;
  std::vector<SearchFolder> quoted_;
  std::vector<SearchFolder> angled_;
  std::vector<SearchFolder> passed_over_;
  std::map<Observer::FileId, std::string> read_;  // what the dependency file lists
  std::set<std::string> read_hashes_;

  std::set<Observer::FileId> reached_;
  std::unordered_set<std::string> visited_;
  std::unordered_set<std::string> asked_;
  std::deque<File> waiting_;
  std::vector<Include> macro_values_;
  std::vector<File> macro_users_;
  std::set<std::string> macro_testers_;
  Strings own_files_;
  bool may_test_for_headers_ = false;
  bool may_include_in_assembly_ = false;

  StepInputs inputs_;
  bool has_overlooked_ = false;
};

}  // namespace

CompileInputs CompileInputFinder::find(const Compile& compile) {
  return HeaderSearch(observer_, directives_, compile).run();
}

}  // namespace opsbuild
