#include "diagnose/diagnoses.hpp"

#include "diagnose/compile.hpp"
#include "testing.hpp"

namespace opsbuild {
namespace {

// Each sample in the file follows a line "=== where it came from | kind | text that the cause or the fix holds".
void check_table(std::span<const Diagnosis> table, const std::string& file) {
  Facts facts = toolchain_facts(usual_machine(), usual_machine().compiler, usual_machine().toolkit, "/build/work");
  facts.insert({{"library_mount", "/mnt"}, {"modules", "none"}, {"why_opened", ""}, {"details", ""}});
  std::vector<bool> shown(table.size());
  for (const std::string& sample : split(replace_all("\n" + read_file(file), "\n=== ", "\1"), "\1")) {
    const Strings head = split(first_line(sample), "|");
    const std::string output = sample.substr(sample.find('\n'));
    INFO(sample);
    const bool is_compile = table.data() == compile_diagnoses().data();
    const Problem problem = (is_compile ? diagnose_output(output, facts) : match_diagnosis(table, output, facts))
                                .value_or(Guess())
                                .finding.told(DefinedBy::manifest);
    CHECK(kind_name(problem.kind) == trim(head.at(1)));
    CHECK_HAS(problem.cause + problem.fix, trim(head.at(2)));
    for (size_t row = 0; row < table.size(); ++row) {
      if (match_diagnosis(table.subspan(row, 1), output, facts).value_or(Guess()).finding.told(DefinedBy::manifest) ==
          problem)
        shown[row] = true;
    }
  }
  for (size_t row = 0; row < table.size(); ++row) {
    INFO("no sample for " << table[row].pattern);
    CHECK(shown[row]);
  }
}

}  // namespace

TEST_CASE("every diagnosis is given for output that was saved from a real tool") {
  check_table(compile_diagnoses(), TEST_DATA "/compiler_outputs.txt");
  check_table(load_diagnoses(), TEST_DATA "/loader_outputs.txt");
}

TEST_CASE("the user's own words are not taken for the compiler's") {
  const std::string output =
      "In file included from a.cpp:1:\na.h:1:2: warning: #warning \"error: out of memory\"\n"
      "a.cpp:3:9: error: 'x' was not declared\n    3 | f(x, \"No space left on device\");\n      |   ^\na.cpp:4: "
      "error: y\n";
  CHECK_FALSE(diagnose_output(output, {}));
  CHECK(first_error(output) == "a.cpp:3:9: error: 'x' was not declared");
  CHECK(split(first_error_in_context(output), "\n").size() == 3);
}

}  // namespace opsbuild
