#include "compile/source_repairs.hpp"

#include <fmt/format.h>

#include "compile/standard.hpp"
#include "experiment/failed_step.hpp"
#include "experiment/lab.hpp"
#include "experiment/private_copy.hpp"
#include "experiment/safe_edits.hpp"
#include "invocation/paths.hpp"
#include "support/json.hpp"

namespace opsbuild {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Rewrite, old_text, new_text, header, meaning, caller)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SafeEdit, file, rewrite)

namespace {

std::vector<SafeEdit> edits_in(const fs::path& folder) {
  return read_as<std::vector<SafeEdit>>(folder / "edits.json").value_or(std::vector<SafeEdit>());
}

// The copy of the file /a/b is FOLDER/tree/a/b, and FOLDER/edits.json lists the edits. One process at a time has it.
class EditedCopy {
 public:
  EditedCopy(const fs::path& folder, fs::path root)
      : root_(std::move(root)),
        folder_(folder / hash_text(root_.native()).substr(0, 16)),
        tree_(folder_ / "tree"),
        lock_((fs::create_directories(folder_), folder_ / "lock")),
        edits_(edits_in(folder_)) {}

  const fs::path& root() const { return root_; }

  void set(const SafeEdit& edit, bool is_made) {
    if (is_made) append_new(edits_, edit);
    if (!is_made) std::erase(edits_, edit);
    if (!std::exchange(has_folders_, true)) make_private_folders("/", tree_, root_.relative_path());
    std::string text = read_file(edit.file);
    for (const SafeEdit& each : edits_) text = each.file == edit.file ? edited(text, each.rewrite) : text;
    make_private("/", tree_, edit.file.relative_path());  // no link may be left on the way to it
    replace_file(copy_of(edit.file), text);
    write_file(folder_ / "edits.json", stored_text(edits_));
  }

  Compile moved(Compile compile) const {
    const auto move = [&](Option& option) {
      const bool is_path = Roles{kHeaderFolders, kForcedFiles}.has(option.role);
      if (is_path && is_within(tidied(option.value), root_)) option.value = copy_of(tidied(option.value));
      return true;
    };
    const std::string name = compile.movable.contains(".") ? "." : root_.native();
    const std::string map = fmt::format("{}-ffile-prefix-map={}={}",
                                        compile.language == Language::cuda ? "-Xcompiler=" : "", copy_of(root_), name);
    compile.command = with_absolute_paths(compile.command, compile.folder).rewritten(move);
    if (is_plain(copy_of(root_))) compile.command = compile.command.with({map});
    compile.movable["opsbuild.edited"] = tree_;
    if (compile.movable.contains(".")) compile.movable["opsbuild.edited.project"] = copy_of(root_);
    compile.object = object_name(compile.source, {compile.object, "edited"});
    make_private("/", tree_, fs::path(compile.source).relative_path());  // nvcc would follow a link back
    compile.input.back() = compile.source = copy_of(compile.source);
    return compile;
  }

  // As if the project's own files had been compiled.
  Made moved_back(Made made) const {
    const auto back = [&](std::string& text) { text = replace_all(text, tree_.native(), ""); };
    back(made.output);
    back(made.transcript);
    std::ranges::for_each(made.listing, back);
    for (auto [path, state] : std::exchange(made.inputs.own, {}))
      made.inputs.own[replace_all(path, tree_.native(), "")] = state;
    made.is_from_edited_copy = true;
    return made;
  }

  // Returns the notes that tell of it.
  Strings save_diff(const fs::path& folder) const {
    std::set<fs::path> files;
    for (const SafeEdit& edit : edits_) files.insert(edit.file);
    const fs::path saved =
        folder / fmt::format("{}-{}.diff", root_.filename().string(), folder_.filename().string().substr(0, 8));
    std::string diff;
    Strings notes;
    for (const fs::path& file : files) {
      const std::string name = file.lexically_relative(root_);
      diff += run({{find_program("diff"), "-u", "--label", "a/" + name, "--label", "b/" + name, file, copy_of(file)}})
                  .output;
      notes.push_back(fmt::format("--repair has edited a private copy of {}; the diff is {}", name, saved.string()));
    }
    if (!files.empty()) replace_file(saved, diff);
    return notes;
  }

 private:
  std::string copy_of(const fs::path& path) const { return tree_ / path.relative_path(); }

  fs::path root_;
  fs::path folder_;
  fs::path tree_;
  FileLock lock_;
  std::vector<SafeEdit> edits_;
  bool has_folders_ = false;
};

// An added #include moves every line.
std::string unplaced(const std::string& error) {
  return error.substr(std::min(error.find(' '), error.size()));
}

// A header that was a guess may not compile by itself, and its errors would hide the real one.
bool fails_in_added_header(const Made& made, const Rewrite& rewrite) {
  const std::string_view up_to_error = std::string_view(made.output).substr(0, made.output.find("error"));
  const auto names_it = [&](const char* after) { return has_text(up_to_error, "/" + rewrite.header + after); };
  return rewrite.old_text.empty() && (names_it(":") || names_it("("));
}

struct FailedFile {
  Compile compile;
  Project project;
  Made made;                         // with the edits that have helped
  std::vector<SafeEdit> tried = {};  // the last is being tried now
};

std::optional<SafeEdit> next_edit(const FailedFile& file, const EditedCopy& copy, const Workplace& place) {
  Project project = file.project;
  project.root = copy.root();
  const FailedWork work =
      describe_step({Stage::compile, file.compile.argv, file.made.output, place.options.work, project}, place.machine);
  for (const SafeEdit& edit : safe_edits_for(work, place.machine, file.compile.folder)) {
    if (!has_item(file.tried, edit) && is_within(edit.file, copy.root())) return edit;
  }
  return std::nullopt;
}

// Compiles each file with one more edit, and returns those that still fail.
std::vector<FailedFile> try_one_more_edit(const std::vector<FailedFile>& failed, EditedCopy& copy, Workplace& place) {
  std::vector<FailedFile> files;
  std::vector<Compile> compiles;
  for (const FailedFile& file : failed) {
    const std::optional<SafeEdit> edit = next_edit(file, copy, place);
    if (!edit) continue;
    copy.set(*edit, true);
    files.emplace_back(file).tried.push_back(*edit);
    compiles.push_back(copy.moved(file.compile));
  }
  std::vector<const Compile*> batch(compiles.size());
  std::ranges::transform(compiles, batch.begin(), [](const Compile& compile) { return &compile; });
  // What the last round has learnt of the files no longer holds.
  FileHashes hashes;
  CompileOptions options = place.options;
  options.start = std::chrono::system_clock::now();
  Workplace again(place.machine, options, place.links, hashes);
  make_objects(batch, Reuse::kept_objects, again);

  std::vector<SafeEdit> helpful;
  for (size_t i = 0; i < files.size(); ++i) {
    if (!again.made.contains(compiles[i].object)) continue;
    Made made = copy.moved_back(again.made.at(compiles[i].object));
    const auto first_error_of = [](const Made& each) { return unplaced(error_signature(Stage::compile, each.output)); };
    if (!made.ok && first_error_of(made) == first_error_of(files[i].made)) continue;
    if (!made.ok && fails_in_added_header(made, files[i].tried.back().rewrite)) continue;
    helpful.push_back(files[i].tried.back());
    if (made.ok) fs::rename(options.work / compiles[i].object, options.work / files[i].compile.object);
    made.repairs.is_raised |= files[i].made.repairs.is_raised;
    made.repairs.hides_lerp |= files[i].made.repairs.hides_lerp;
    place.made[files[i].compile.object] = files[i].made = std::move(made);
  }
  for (const FailedFile& file : files) {
    if (!has_item(helpful, file.tried.back()) && file.tried.back().rewrite.old_text.empty())
      copy.set(file.tried.back(), false);
  }
  std::erase_if(files, [](const FailedFile& file) { return file.made.ok; });
  return files;
}

}  // namespace

void repair_sources(const std::vector<Order>& orders, Workplace& place) {
  std::map<std::string, FailedFile> by_object;
  for (const Order& order : orders) {
    for (Compile compile : order.commands->compiles) {
      const auto made = place.made.find(compile.object);
      if (made == place.made.end() || made->second.ok || !is_within(compile.source, compile.root)) continue;
      repair_standard(compile, made->second.repairs, place.machine.torch);
      by_object.try_emplace(made->first, FailedFile{compile, order.project, made->second});
    }
  }
  std::vector<FailedFile> failed;
  failed.reserve(by_object.size());
  for (const auto& [object, file] : by_object) failed.push_back(file);
  if (failed.empty()) return;
  EditedCopy copy(place.options.repairs, failed[0].compile.root);
  constexpr int kMostRounds = 30;
  for (int round = 0; round < kMostRounds && !failed.empty(); ++round) failed = try_one_more_edit(failed, copy, place);
  for (const std::string& note : copy.save_diff(place.options.build_dir / "repairs")) place.notes.insert(note);
}

Strings edited_among(const Strings& files, const fs::path& repairs) {
  std::set<std::string> found;
  for (const fs::path& folder : list_folder(repairs)) {
    for (const SafeEdit& edit : edits_in(folder)) {
      if (has_item(files, edit.file.native())) found.insert(edit.file);
    }
  }
  return {found.begin(), found.end()};
}

}  // namespace opsbuild
