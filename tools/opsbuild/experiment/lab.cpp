#include "experiment/lab.hpp"

#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "machine/compiler.hpp"
#include "support/console.hpp"

namespace opsbuild {
namespace {

// nvcc's temporary files go there, and it cannot quote their path.
fs::path plain_temporary_root() {
  return is_plain(temporary_root().native()) ? temporary_root() : "/tmp";
}

// Makes `copy / file` a file of its own. All else under `copy` stays a link into `root`.
void make_private(const fs::path& root, const fs::path& copy, const fs::path& file) {
  fs::path inner;
  for (const fs::path& part : file) {
    if (!is_folder(copy / inner) || fs::is_symlink(copy / inner)) {
      fs::remove(copy / inner);
      fs::create_directories(copy / inner);
      for (const fs::path& entry : list_folder(root / inner))
        fs::create_symlink(entry, copy / inner / entry.filename());
    }
    inner /= part;
  }
  const std::string text = read_file(copy / file);
  fs::remove(copy / file);
  write_file(copy / file, text);
}

}  // namespace

std::string error_signature(const std::string& error_line) {
  Strings words;
  for (const std::string& word : split(error_line, " ")) {
    if (has_text(word, "tmpxft_") || search("\\.(o|s|so[.0-9]*)[:,(]", word)) continue;
    words.push_back(word.substr(word.rfind('/') + 1));
  }
  return join(words, " ");
}

std::string error_signature(Stage stage, const std::string& output) {
  if (stage != Stage::load) return error_signature(first_error(output));
  const Strings lines = split(output, "\n");
  // The lines of a stack trace have addresses.
  if (const auto thrown = search("what\\(\\):.*", output)) return error_signature((*thrown)[0]);
  return error_signature(lines.size() < 2 ? output : lines[lines.size() - 2] + " " + lines.back());
}

Lab::Lab(const FailedWork& work, double limit_s)
    : work_(work),
      deadline_(std::chrono::steady_clock::now() + std::chrono::milliseconds(static_cast<long>(1000 * limit_s))),
      scratch_(plain_temporary_root()) {}

double Lab::seconds_left() const {
  return std::chrono::duration<double>(deadline_ - std::chrono::steady_clock::now()).count();
}

bool Lab::use_edited_copies(Attempt& attempt, const fs::path& copy) const {
  if (attempt.edits.empty()) return true;
  const fs::path root = work_.project ? work_.project->root : fs::path();
  for (const Edit& edit : attempt.edits) {
    if (root.empty() || !is_within(edit.file, root) || !is_file(edit.file)) return false;
    const fs::path name = edit.file.lexically_relative(root);
    make_private(root, copy, name);
    if (!has_text(read_file(edit.file), edit.old_text)) return false;
    write_file(copy / name, replace_all(read_file(copy / name), edit.old_text, edit.new_text));
  }
  bool is_used = false;
  for (Strings& argv : attempt.compiles) {
    const fs::path source = value_of(argv, "-c");
    if (!is_within(source, root)) continue;
    make_private(root, copy, source.lexically_relative(root));  // nvcc would follow a link back
    for (std::string& word : argv) {
      const size_t at = word.starts_with("-I") ? 2 : 0;
      if (&word != &argv[0] && is_within(word.substr(at), root)) word.replace(at, root.native().size(), copy);
    }
    is_used = true;
  }
  return is_used;
}

bool Lab::run_command(Strings argv, const Attempt& attempt, const std::string& output, Trial& trial) const {
  for (const char* option : {"-o", "-MF"}) remove_unit(argv, {option, value_of(argv, option)});
  std::erase_if(argv, [](const std::string& word) {
    return word == "-MD" || word == "-MMD" || word.starts_with("-Wl,--dependency-file");
  });
  append(argv, {"-o", output});
  if (has_item(argv, "-c") && tool_of_compile(argv) == Tool::cxx) argv.emplace_back("-Wfatal-errors");
  Command command = compiler_command(argv, work_.folder);
  command.environment["TMPDIR"] = scratch_.path();
  for (const auto& [name, value] : attempt.environment) command.environment[name] = value;
  command.timeout_s = std::max(seconds_left(), 0.01);
  const Outcome outcome = opsbuild::run(command);
  trial.output = work_.links.restore(outcome.output) + "\n" + outcome.ending();
  trial.is_cut_short = outcome.timed_out_after_s > 0;
  return outcome.ok() && is_file(output);
}

Trial Lab::run(const Attempt& original, const std::string& what) {
  const double left_s = seconds_left();
  Trial trial{.is_cut_short = true};
  Attempt attempt = original;
  const fs::path folder = scratch_.path() / std::to_string(++count_);
  fs::create_directory(folder);
  if (left_s <= 0 || !use_edited_copies(attempt, folder / "sources")) return trial;
  show_status(fmt::format("experiment {}, with {:.0f} s left: {}", count_, left_s, what));
  const auto conclude = [&](bool passed) {
    trial.passed = passed;
    trial.seconds = left_s - seconds_left();
    if (work_.project)
      trial.output = replace_all(trial.output, (folder / "sources").native(), work_.project->root.native());
    return trial;
  };

  const bool changes_compilers = std::ranges::any_of(attempt.environment, [](const auto& setting) {
    return search("^(CPATH|C.*_INCLUDE_PATH|NVCC_.*)$", setting.first).has_value();
  });
  for (size_t i = 0; i < attempt.compiles.size(); ++i) {
    const Strings& argv = attempt.compiles[i];
    const bool is_added = i >= work_.compiles.size();
    if (work_.stage != Stage::compile && !is_added && !changes_compilers && argv == work_.compiles[i]) continue;
    const std::string object = folder / fmt::format("{}.o", i);
    if (!run_command(argv, attempt, object, trial)) return conclude(false);
    if (is_added) attempt.link.insert(attempt.link.begin() + 1, object);
    if (!is_added) std::ranges::replace(attempt.link, value_of(argv, "-o"), object);
  }
  if (work_.stage == Stage::compile) return conclude(true);

  trial.stage = Stage::link;
  trial.library = work_.library;
  if (work_.stage == Stage::link || attempt.links_again || attempt.link != work_.link ||
      (!attempt.link.empty() && attempt.environment.contains("LIBRARY_PATH"))) {
    trial.library = folder / (work_.library.empty() ? "library.so" : work_.library.filename());
    if (!run_command(attempt.link, attempt, trial.library, trial)) return conclude(false);
  }
  if (work_.stage == Stage::link) return conclude(true);

  trial.stage = Stage::load;
  const Outcome outcome =
      work_.load({trial.library, attempt.preloads, attempt.environment, std::max(seconds_left(), 0.01)});
  trial.output = outcome.output;
  trial.is_cut_short = seconds_left() <= 0;
  return conclude(outcome.ok());
}

}  // namespace opsbuild
