#include "packages/metadata.hpp"

#include <fmt/format.h>

#include <charconv>

#include "support/version.hpp"

namespace opsbuild {
namespace {

// Takes the next line off `text`, without its ending.
std::string_view take_line(std::string_view& text) {
  const size_t end = std::min(text.find('\n'), text.size());
  std::string_view line = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  while (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

std::string csv_value(std::string_view field) {
  if (field.size() < 2 || field.front() != '"' || field.back() != '"') return std::string(field);
  return replace_all(std::string(field.substr(1, field.size() - 2)), "\"\"", "\"");
}

}  // namespace

std::string canonical_package_name(std::string_view name) {
  return join(split(lowercase(name), "-_."), "-");
}

bool is_named_as_library(std::string_view path) {
  const size_t ending = path.rfind(".so");
  if (ending == std::string_view::npos) return false;
  const std::string_view rest = path.substr(ending + 3);
  return rest.empty() || (rest.front() == '.' && rest.find_first_not_of(".0123456789") == std::string_view::npos);
}

RecordedFiles parse_record_file(std::string_view text) {
  RecordedFiles files;
  if (text.find_first_not_of(kBlanks) == std::string_view::npos) files.fault = "is empty";
  if (text.find('\0') != std::string_view::npos) files.fault = "is not text";
  for (size_t number = 1; !text.empty() && files.fault.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (line.empty()) continue;
    // Only the path may hold a comma.
    const size_t first_comma = line.find(',');
    if (first_comma == std::string_view::npos || line.find(',', first_comma + 1) == std::string_view::npos) {
      files.fault = text.empty() ? "is cut short" : fmt::format("has no path, hash and size in line {}", number);
      break;
    }
    if (!has_text(line, ".so") && !has_text(line, ".pth") && !line.starts_with("__editable__")) continue;
    const size_t size_at = line.rfind(',') + 1;
    const std::string path = csv_value(line.substr(0, line.rfind(',', size_at - 2)));
    if (!has_text(path, "/") && (path.ends_with(".pth") || path.ends_with(".py"))) files.pointers.push_back(path);
    if (!is_named_as_library(path)) continue;
    uint64_t size = 0;
    const bool has_size = std::from_chars(line.data() + size_at, line.data() + line.size(), size).ec == std::errc();
    files.libraries.push_back({path, has_size ? std::optional(size) : std::nullopt});
  }
  return files;
}

Strings recorded_paths(std::string_view text) {
  Strings paths;
  while (!text.empty()) {
    const std::string_view line = take_line(text);
    if (std::ranges::count(line, ',') >= 2 && !line.starts_with(','))
      paths.push_back(csv_value(line.substr(0, line.rfind(',', line.rfind(',') - 1))));
  }
  return paths;
}

Strings metadata_values(std::string_view text, std::string_view field) {
  Strings values;
  // An empty line ends the fields, and the package's description follows.
  for (std::string_view line = take_line(text); !line.empty(); line = take_line(text)) {
    if (line.starts_with(field) && line.substr(field.size()).starts_with(':'))
      values.push_back(trim(line.substr(field.size() + 1)));
  }
  return values;
}

std::optional<std::string> required_versions(const Strings& requirements, std::string_view name) {
  for (const std::string& requirement : requirements) {
    const size_t end = std::min(requirement.find_first_of(" ([<>=!~;@"), requirement.size());
    if (canonical_package_name(requirement.substr(0, end)) != name) continue;
    const std::string rest = requirement.substr(end);
    return join(split(rest.substr(0, rest.find(';')), " ()"), "");
  }
  return std::nullopt;
}

bool accepts_torch(const InstalledPackage& package, std::string_view version) {
  const std::optional<std::string> clauses = required_versions(package.requirements, "torch");
  const auto holds = [&](const std::string& clause) {
    const size_t number_at = std::min(clause.find_first_of("0123456789"), clause.size());
    const std::string relation = clause.substr(0, number_at);
    const std::string bound = clause.substr(number_at);
    const bool is_same_series = Version(version).two_parts() == Version(bound).two_parts();
    const bool is_equal = bound.ends_with('*') ? is_same_series : Version(version) == Version(bound);
    if (relation == "~=") return !older(version, bound) && (is_same_series || split(bound, ".").size() < 3);
    if (relation == "!=") return !is_equal;
    if (is_equal) return relation != "<" && relation != ">";
    return relation.starts_with(older(version, bound) ? '<' : '>');
  };
  return clauses && std::ranges::all_of(split(*clauses, ","), holds);
}

std::string torch_named_in(std::string_view text) {
  if (!has_text(text, "torch") && !has_text(text, "pt")) return "";
  const auto found = search("(torch|(^|[^a-z])pt)[-_.]?([12])[._]?([0-9][0-9]?)([^0-9]|$)", text);
  return found ? (*found)[3] + "." + (*found)[4] : "";
}

std::string torch_pinned_by(const InstalledPackage& package) {
  std::string lowest;
  std::string limit;
  for (const std::string& clause : split(required_versions(package.requirements, "torch").value_or(""), ",")) {
    const auto parts = search("^(===?|~=|>=|<)([0-9]+\\.[0-9]+)(\\.[0-9]+)?", clause);
    if (!parts) continue;
    const std::string& relation = (*parts)[1];
    if (relation.starts_with("==")) return (*parts)[2] + (*parts)[3];
    if (relation == "~=" && !(*parts)[3].empty()) return (*parts)[2];
    (relation == "<" ? limit : lowest) = (*parts)[2];
  }
  const bool is_one_release = !lowest.empty() && Version(lowest).first() == Version(limit).first() &&
                              Version(lowest).second() + 1 == Version(limit).second();
  if (is_one_release) return lowest;
  const size_t label = package.version.find('+');
  return label == std::string::npos ? "" : torch_named_in(package.version.substr(label));
}

}  // namespace opsbuild
