#include "support/console.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <utility>

#include "support/annotations.hpp"
#include "support/files.hpp"

namespace opsbuild {
namespace {

bool progress_is_showing = false;
bool is_quiet = false;
bool annotates = false;
size_t begun_error_bytes = 0;

void to_stderr(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stderr);
}

void print_labelled(std::string_view label, Colour colour, const std::string& text) {
  print_note(fmt::format("{} {}", takes_colour(stderr) ? paint(label, colour) : std::string(label), text));
}

void print_hint(const Problem& problem) {
  if (!problem.fix.empty()) print_labelled("hint:", Colour::cyan, problem.fix);
  if (problem.kind != Kind::other) print_labelled("kind:", Colour::cyan, kind_reference(problem.kind));
}

void annotate(const std::string& level, const std::string& text) {
  if (annotates) to_stderr(github_annotations(level, text, variable("GITHUB_WORKSPACE")));
}

}  // namespace

bool is_terminal(std::FILE* stream) {
  return isatty(fileno(stream)) != 0 && variable("TERM") != "dumb";
}

void be_quiet() {
  is_quiet = true;
}

void annotate_for_ci(bool is_wanted) {
  annotates = is_wanted && variable("GITHUB_ACTIONS") == "true";
}

bool takes_colour(std::FILE* stream) {
  return is_terminal(stream) && variable("NO_COLOR").empty();
}

std::string paint(std::string_view text, Colour colour) {
  return fmt::format("\x1b[1;{}m{}\x1b[0m", static_cast<int>(colour), text);
}

void print_progress(std::string_view line) {
  is_terminal(stderr) ? show_status(line) : print_remark(line);
}

void show_status(std::string_view line) {
  if (is_quiet || !is_terminal(stderr)) return;
  winsize size{};
  const size_t columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
  to_stderr(fmt::format("\r{}\x1b[K", line.substr(0, columns - 1)));
  progress_is_showing = true;
}

void end_progress() {
  if (std::exchange(progress_is_showing, false)) to_stderr("\r\x1b[K");
}

void print_note(std::string_view line) {
  end_progress();
  to_stderr(fmt::format("{}\n", line));
}

void print_remark(std::string_view line) {
  if (!is_quiet) print_note(line);
}

void print_warning(const Problem& problem) {
  print_labelled("warning:", Colour::yellow, problem.cause);
  print_hint(problem);
}

void print_error(const Problem& problem) {
  begin_error(problem.cause);
  end_error(problem);
}

void begin_error(const std::string& start) {
  print_labelled("error:", Colour::red, start);
  begun_error_bytes = start.size();
}

void end_error(const Problem& problem) {
  if (problem.cause.size() > begun_error_bytes) print_note(problem.cause.substr(begun_error_bytes + 1));
  print_hint(problem);
  annotate("error", problem.cause + "\nhint: " + problem.fix);
}

void print_compiler_warning(const std::string& text) {
  print_note(text);
  annotate("warning", text);
}

void print_data(std::string_view text) {
  end_progress();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw file_error("standard output");
  }
}

}  // namespace opsbuild
