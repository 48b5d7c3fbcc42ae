#include "diagnose/compile.hpp"

#include <fmt/format.h>

#include "support/place.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

constexpr size_t kReadLimitBytes = 1 << 20;
constexpr size_t kShownLineLimit = 500;

// GCC and Clang put a bar in the margin of the source lines that they quote; nvcc only indents them.
bool is_excerpt(const std::string& line) {
  return line.starts_with("  ");
}

bool is_warning_or_note(const std::string& line) {
  return has_text(line, "warning: ") || has_text(line, "warning #") || has_text(line, ": note: ");
}

std::string shortened(const std::string& line) {
  return line.size() > kShownLineLimit ? line.substr(0, kShownLineLimit) + " ..." : line;
}

// However many warnings came first.
Strings lines_from_first_error(std::string_view output) {
  Strings lines = split(output, "\r\n");
  // With no line that looks like an error, the tool's last one says more than its exit status.
  if (lines.size() > 1 && lines.back().starts_with("exited with status")) lines.pop_back();
  const auto error = std::ranges::find_if(lines, states_error);
  // The driver's own last line says only that the linker failed; the linker's is above it.
  const bool is_summary = error != lines.end() && error != lines.begin() &&
                          (has_text(*error, "ld returned") || has_text(*error, "linker command failed"));
  lines.erase(lines.begin(), !lines.empty() && (error == lines.end() || is_summary) ? error - 1 : error);
  return lines;
}

}  // namespace

bool states_error(const std::string& line) {
  static const Strings kSigns = {"error: ",
                                 "error #",
                                 "error   :",
                                 "fatal   :",
                                 "Error: ",
                                 "error while loading shared libraries",
                                 "ld: cannot ",
                                 "undefined reference",
                                 "multiple definition",
                                 "relocation ",
                                 "unrecognized option",
                                 "unknown type [",
                                 "not recognized"};
  const auto shown = [&](const std::string& sign) { return has_text(line, sign); };
  return !is_excerpt(line) && !is_warning_or_note(line) && std::ranges::any_of(kSigns, shown);
}

Facts platform_facts(const Platform& platform) {
  const Torch& torch = platform.torch;
  return {{"torch", torch.version},
          {"torch_cuda", torch.cuda.empty() ? "no CUDA" : "CUDA " + torch.cuda},
          {"wanted_cuda", torch.cuda},
          {"standard", std::to_string(torch.standard())},
          {"lowest_gcc", torch.standard() >= 20 ? "11" : "9"},
          {"python", Version(platform.python.version).two_parts()},
          {"glibc", platform.runtimes.glibc},
          {"family", platform.cpu.family}};
}

Facts toolchain_facts(const Platform& platform, const Compiler& compiler, const Toolkit& toolkit,
                      const fs::path& build_dir) {
  Facts facts = platform_facts(platform);
  if (platform.torch.cuda.empty()) facts["wanted_cuda"] = toolkit.version;
  facts.insert({{"compiler", compiler.path},
                {"compiler_version", compiler.description()},
                {"host_compiler", toolkit.host_compiler},
                {"cuda", toolkit.version},
                {"cuda_home", toolkit.home},
                {"cuda_parts", "nvcc is " + toolkit.version},
                {"build_dir", build_dir.parent_path()},
                {"build_mount", mount_point(build_dir)},
                {"fewer_jobs", "1"}});
  return facts;
}

std::optional<Guess> diagnose_output(std::string_view output, const Facts& facts) {
  // Users' own text, in a warning or a quoted source line, must not pass for the compiler's verdict. Nor must a later
  // error in the source, which may be no more than a result of the first.
  std::string statements;
  bool has_error_in_source = false;
  for (const std::string& line : split(output, "\r\n")) {
    const bool is_theirs = is_excerpt(line) || is_warning_or_note(line) || has_text(line, "static assertion failed");
    if (is_theirs || statements.size() >= kReadLimitBytes) continue;
    const bool is_in_source = states_error(line) && !has_text(line, "fatal error") && place_in(line);
    if (!is_in_source || !has_error_in_source) statements += line + "\n";
    has_error_in_source |= is_in_source;
  }
  return match_diagnosis(compile_diagnoses(), statements, facts);
}

Guess diagnose_missing_library(const std::string& name, const Machine& machine) {
  Facts facts = platform_facts(machine);
  facts["compiler"] = machine.compiler.path;
  return match_diagnosis(compile_diagnoses(), "cannot find -l" + name, facts).value_or(Guess());
}

std::string first_error(std::string_view output) {
  const Strings lines = lines_from_first_error(output);
  return lines.empty() ? "it printed nothing" : shortened(trim(lines.front()));
}

std::string first_error_in_context(std::string_view output) {
  const Strings lines = lines_from_first_error(output);
  Strings shown = {first_error(output)};
  // nvcc's own last words do not say which program has failed, or why.
  const auto other =
      search("^([^n]|n[^v]).*", has_text(shown[0], "nvcc fatal") ? output.substr(0, output.find("nvcc fatal")) : "");
  if (other) shown.insert(shown.begin(), shortened((*other)[0]));
  for (size_t i = 1; i < lines.size() && i <= 3 && is_excerpt(lines[i]); ++i) shown.push_back(shortened(lines[i]));
  return join(shown, "\n  ");
}

}  // namespace opsbuild
