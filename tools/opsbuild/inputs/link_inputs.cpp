#include "inputs/link_inputs.hpp"

#include "inputs/directives.hpp"
#include "machine/compiler.hpp"
#include "machine/search_path.hpp"
#include "support/elf.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// The file names that `-lNAME` stands for, in the order that the linker tries them.
Strings file_names(const std::string& library) {
  return library.starts_with(':') ? Strings{library.substr(1)}
                                  : Strings{"lib" + library + ".so", "lib" + library + ".a"};
}

// Repeats the library searches of one link that has ended. Call `run` once. It reads the linker's list of the files
// that it used, asks for its search path, and notes for each library the folders that were tried before the one that
// had it.
class LibrarySearch {
 public:
  LibrarySearch(const Commands& commands, Observer& observer)
      : library_(commands.library),
        observer_(observer),
        link_(Invocation::of_command(Dialect::cc, commands.link)),
        expanded_(expand_option_files(link_, observer.work()).invocation) {}

  StepInputs run(const std::string& output) {
    observer_.learn_folders_of(compiler_argv(observer_.machine().compiler));
    const std::string listing = try_read_file(observer_.work() / (library_ + ".d")).value_or(output);
    for (const std::string& name : parse_linker_inputs(listing)) {
      const std::string path = observer_.real_path(name);
      if (observer_.id_of(path)) read_.emplace(*observer_.id_of(path), path);
    }
    if (read_.empty()) inputs_.system["the inputs of " + library_] = "unknown";
    const Invocation linker = ask_for_linker_command();
    read_search_path(linker);
    for (const std::string& library : libraries_asked_for(linker)) look_up(library);
    for (const auto& [id, path] : read_) add_input(path);
    add_headers_of_sources();
    observer_.add_named_files(link_, {}, inputs_);
    return std::move(inputs_);
  }

 private:
  // The op's own name and objects are left out of the question, so that ops with the same flags share the answer.
  Invocation ask_for_linker_command() {
    const std::string stem = library_.substr(0, library_.rfind(".so"));
    const auto is_shared = [&](const Option& option) {
      const bool is_object = option.role == Role::input && option.value.ends_with(".o") && !has_text(option.value, "/");
      return !is_object && !option.value.starts_with(stem + ".so");
    };
    const Strings argv = expanded_.rewritten(is_shared).with({"-###", "/dev/null"}).words();
    return expand_option_files(parse_linker_command(observer_.output_of(argv)), observer_.work()).invocation;
  }

  void read_search_path(const Invocation& linker) {
    Strings names = linker.values(Role::library_folder);
    for (const fs::path& folder : variable_paths("LIBRARY_PATH")) {
      if (!is_folder(folder)) names.insert(names.begin(), folder);  // GCC leaves it out
    }
    std::set<std::string> seen;
    for (const std::string& name : names) {
      const std::string folder = observer_.real_path(name);
      if (folder.empty() || !seen.insert(folder).second) continue;
      folders_.push_back({folder, observer_.owner_of_folder(folder)});
      (folders_.back().owner == Owner::op ? inputs_.lookups.library_folders : inputs_.lookups.system_folders)
          .push_back(folder);
    }
  }

  // Those that the command names, and those that a linker script may have asked for.
  std::set<std::string> libraries_asked_for(const Invocation& linker) const {
    const Strings named = linker.values(Role::library);
    const Strings given = linker.values({Role::input, Role::other_file});
    std::set<std::string> libraries(named.begin(), named.end());
    for (const auto& [id, path] : read_) {
      if (has_item(given, path) || observer_.owner_of_file(path) == Owner::system) continue;
      const std::string file = fs::path(path).filename();
      libraries.insert(search("^lib(.+)\\.(so|a)$", file).value_or(Strings{"", ":" + file})[1]);
    }
    return libraries;
  }

  void look_up(const std::string& library) {
    Lookup lookup{.asker = "", .names = file_names(library), .is_library = true};
    for (const SearchFolder& folder : folders_) {
      for (const std::string& name : lookup.names) {
        const std::string path = tidied(folder.path + "/" + name);
        const std::optional<Observer::FileId> id = observer_.id_of(path);
        if (!id) observer_.add_absence(folder, name, inputs_);
        if (!id || !read_.contains(*id)) continue;  // one that exists may be ruled out, as by -Bstatic
        if (folder.owner == Owner::op) {
          add_input(path);
          lookup.found = path;
          if (name.ends_with(".a") && observer_.id_of(tidied(folder.path + "/" + lookup.names[0])))
            lookup.names = {name};
        }
        if (folder.owner == Owner::op || is_named_by_op(library)) inputs_.lookups.own.push_back(lookup);
        return;
      }
    }
  }

  // The compiler also takes a source among the link's flags, which is how users bring in assembly.
  void add_headers_of_sources() {
    const auto is_source = [](const std::string& word) {
      return word.starts_with('/') && search("\\.(S|c|cc|cpp|cxx)$", word);
    };
    if (std::ranges::none_of(expanded_.values(Role::input), is_source)) return;
    const Strings argv = expanded_.without(Role::output).with({"-M"}).words();
    for (const std::string& rule : split(replace_all(observer_.output_of(argv), "\\\n", " "), "\n")) {
      for (const std::string& name : parse_depfile(rule)) {
        const std::string path = observer_.real_path(name);
        if (observer_.id_of(path) && !read_.contains(*observer_.id_of(path)))
          observer_.add_file(path, observer_.owner_of_file(path), inputs_);
      }
    }
  }

  bool is_named_by_op(const std::string& library) const {
    return has_item(expanded_.values(Role::library), library) && !is_torchs_library(library);
  }

  // An op holds only the name of a shared library, and none of its code. So a change to that library calls for a new
  // link, but does not make the op stale.
  void add_input(const std::string& path) {
    constexpr uint64_t kHashedLimitBytes = 16 << 20;  // torch's and CUDA's have identities of their own
    const Owner owner = observer_.owner_of_file(path);
    if (const std::optional<Elf> shared = try_read_elf(path, Symbols::skip)) {
      const bool is_hashed = owner == Owner::op || fs::file_size(path) <= kHashedLimitBytes;
      if (owner == Owner::op || !is_hashed) (is_hashed ? inputs_.own : inputs_.system)[path] = kSoname + shared->soname;
      if (is_hashed) observer_.add_file(path, Owner::system, inputs_);
      return;
    }
    observer_.add_file(path, owner, inputs_);
    for (const std::string& member : parse_thin_archive(MappedFile(path).bytes())) {
      observer_.add_file(tidied(fs::path(path).parent_path() / member), owner, inputs_);
    }
  }

  std::string library_;
  Observer& observer_;
  Invocation link_;
  Invocation expanded_;
  std::map<Observer::FileId, std::string> read_;
  std::vector<SearchFolder> folders_;
  StepInputs inputs_;
};

}  // namespace

StepInputs find_link_inputs(const Commands& commands, const std::string& output, Observer& observer) {
  return LibrarySearch(commands, observer).run(output);
}

}  // namespace opsbuild
