#include "invocation/depfile.hpp"

#include <filesystem>

#include "support/quoting.hpp"

namespace opsbuild {

std::optional<DepfileRequest> depfile_request(const Invocation& compile) {
  const std::string output = compile.last(Role::output).value_or("");
  DepfileRequest request{std::filesystem::path(output).replace_extension(".d"), ""};
  Strings targets;
  bool is_asked_for = false;
  for (const Option& option : compile.options(Role::depfile)) {
    const std::string spelling = join(option.lead, " ");
    const auto is = [&](const char* short_name, const char* part_of_long_name) {
      return has_text(spelling, short_name) || has_text(spelling, part_of_long_name);
    };
    if (is("-MT", "-target-name")) {
      targets.push_back(option.value);
    } else if (has_text(spelling, "-MQ")) {
      targets.push_back(make_escape(option.value));
    } else if (!option.value.empty()) {
      request.file = option.value;
    }
    request.has_rule_for_each_header |= is("-MP", "-dependency-targets");
    is_asked_for |= is("-MD", "-dependencies") || has_text(spelling, "-MMD");
    if (is("-MMD", "-user-") || has_text(spelling, "-nonsystem-")) request.lists_system_headers = false;
  }
  request.targets = targets.empty() ? make_escape(output) : join(targets, " ");
  return is_asked_for ? std::optional(request) : std::nullopt;
}

bool only_lists_headers(const Invocation& command) {
  return std::ranges::any_of(command.options(Role::other_phase), [](const Option& option) {
    return option.lead.back().starts_with("-M") || option.lead.back().ends_with("-dependencies");
  });
}

std::string depfile_text(const DepfileRequest& request, const Strings& read) {
  std::string text = request.targets + ":";
  for (const std::string& file : read) text += " \\\n " + make_escape(file);
  text += "\n";
  for (size_t i = 1; request.has_rule_for_each_header && i < read.size(); ++i) text += make_escape(read[i]) + ":\n";
  return text;
}

}  // namespace opsbuild
