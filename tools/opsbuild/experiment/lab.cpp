#include "experiment/lab.hpp"

#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "experiment/private_copy.hpp"
#include "machine/compiler.hpp"
#include "support/console.hpp"

namespace opsbuild {
namespace {

// nvcc's temporary files go there, and it cannot quote their path.
fs::path plain_temporary_root() {
  return is_plain(temporary_root().native()) ? temporary_root() : "/tmp";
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

Lab::Lab(const FailedWork& work, Runner& runner, Deadline deadline)
    : work_(work), runner_(runner), deadline_(deadline), scratch_(plain_temporary_root()) {}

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
  for (Invocation& compile : attempt.compiles) {
    const fs::path source = source_of(compile);
    if (!is_within(source, root)) continue;
    make_private(root, copy, source.lexically_relative(root));  // nvcc would follow a link back
    compile = compile.rewritten([&](Option& option) {
      if (Roles{kHeaderFolders, kForcedFiles, Role::input}.has(option.role) && is_within(option.value, root))
        option.value.replace(0, root.native().size(), copy);
      return true;
    });
    is_used = true;
  }
  return is_used;
}

bool Lab::run_command(const Invocation& step, const Attempt& attempt, const std::string& output, Trial& trial) const {
  Strings argv = step.without({Role::output, Role::depfile}).with({"-o", output}).words();
  if (step.has(Role::compile_only) && tool_of(step) == Tool::cxx) argv.emplace_back("-Wfatal-errors");
  Command command = compiler_command(argv, work_.folder);
  command.environment["TMPDIR"] = scratch_.path();
  for (const auto& [name, value] : attempt.environment) command.environment[name] = value;
  command.timeout_s = std::max(deadline_.seconds_left(), 0.01);
  const Outcome outcome = runner_.run(command);
  trial.output = work_.links.restore(outcome.output) + "\n" + outcome.ending();
  trial.is_cut_short = outcome.timed_out_after_s > 0;
  return outcome.ok() && is_file(output);
}

Trial Lab::run(const Attempt& original, const std::string& what) {
  const double left_s = deadline_.seconds_left();
  Trial trial{.is_cut_short = true};
  Attempt attempt = original;
  const fs::path folder = scratch_.path() / std::to_string(++count_);
  fs::create_directory(folder);
  if (left_s <= 0 || !use_edited_copies(attempt, folder / "sources")) return trial;
  show_status(fmt::format("experiment {}, with {:.0f} s left: {}", count_, left_s, what));
  const auto conclude = [&](bool passed) {
    trial.passed = passed;
    trial.seconds = left_s - deadline_.seconds_left();
    if (work_.project)
      trial.output = replace_all(trial.output, (folder / "sources").native(), work_.project->root.native());
    return trial;
  };

  const bool changes_compilers = std::ranges::any_of(attempt.environment, [](const auto& setting) {
    return search("^(CPATH|C.*_INCLUDE_PATH|NVCC_.*)$", setting.first).has_value();
  });
  for (size_t i = 0; i < attempt.compiles.size(); ++i) {
    const Invocation& compile = attempt.compiles[i];
    const bool is_added = i >= work_.compiles.size();
    if (work_.stage != Stage::compile && !is_added && !changes_compilers && compile.words() == work_.compiles[i])
      continue;
    const std::string object = folder / fmt::format("{}.o", i);
    if (!run_command(compile, attempt, object, trial)) return conclude(false);
    // An added object goes before the libraries that it may need.
    constexpr Roles kStart = {Role::launcher, Role::program};
    if (is_added) attempt.link = attempt.link.only(kStart).with({object}).with(attempt.link.without(kStart).words());
    if (!is_added) replace_value(attempt.link, Role::input, compile.last(Role::output).value_or(""), object);
  }
  if (work_.stage == Stage::compile) return conclude(true);

  trial.stage = Stage::link;
  trial.library = work_.library;
  if (work_.stage == Stage::link || attempt.links_again || attempt.link.words() != work_.link ||
      (attempt.has_link() && attempt.environment.contains("LIBRARY_PATH"))) {
    trial.library = folder / (work_.library.empty() ? "library.so" : work_.library.filename());
    if (!run_command(attempt.link, attempt, trial.library, trial)) return conclude(false);
  }
  if (work_.stage == Stage::link) return conclude(true);

  trial.stage = Stage::load;
  const Outcome outcome =
      work_.load({trial.library, attempt.preloads, attempt.environment, std::max(deadline_.seconds_left(), 0.01)});
  trial.output = outcome.output;
  trial.is_cut_short = deadline_.has_passed();
  return conclude(outcome.ok());
}

}  // namespace opsbuild
