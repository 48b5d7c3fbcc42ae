#include "support/console.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <utility>

#include "support/files.hpp"

namespace opsbuild {
namespace {

bool progress_is_showing = false;

bool is_terminal(std::FILE* stream) {
  return isatty(fileno(stream)) != 0 && variable("TERM") != "dumb";
}

void to_stderr(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stderr);
}

void print_problem(std::string_view label, Colour colour, const Problem& problem) {
  const auto labelled = [](std::string_view name, Colour tint, const std::string& text) {
    print_note(fmt::format("{} {}", takes_colour(stderr) ? paint(name, tint) : std::string(name), text));
  };
  labelled(label, colour, problem.cause);
  if (!problem.fix.empty()) labelled("hint:", Colour::cyan, problem.fix);
  if (problem.kind != Kind::other) labelled("kind:", Colour::cyan, kind_reference(problem.kind));
}

}  // namespace

bool takes_colour(std::FILE* stream) {
  return is_terminal(stream) && variable("NO_COLOR").empty();
}

std::string paint(std::string_view text, Colour colour) {
  return fmt::format("\x1b[1;{}m{}\x1b[0m", static_cast<int>(colour), text);
}

void print_progress(std::string_view line) {
  if (!is_terminal(stderr)) return print_note(line);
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

void print_warning(const Problem& problem) {
  print_problem("warning:", Colour::yellow, problem);
}

void print_error(const Problem& problem) {
  print_problem("error:", Colour::red, problem);
}

void print_data(std::string_view text) {
  end_progress();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw file_error("standard output");
  }
}

}  // namespace opsbuild
