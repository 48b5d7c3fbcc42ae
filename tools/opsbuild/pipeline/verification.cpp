#include "pipeline/verification.hpp"

#include <fmt/format.h>
#include "build/op_tests.hpp"
#include "machine/child_result.hpp"
#include "prefix/inputs.hpp"
#include "support/installation.hpp"
#include "support/process.hpp"

namespace opsbuild {
namespace {

// The manifest's own script may import its neighbours, so the build's copy serves only where that is gone or has
// moved on with the sources.
std::optional<fs::path> check_script(const Row& row, const Prefix& prefix) {
  if (row.op && !row.op->check.empty() && !row.is_stale_here) return row.op->check;
  const fs::path copy = prefix.folder(*row.record) / kCheckCopy;
  return is_file(copy) ? std::optional(copy) : std::nullopt;
}

void note_pass(const TestResult& result, Verification& verification) {
  append_new(verification.tested_on, "cpu");
  if (has_item(verification.row.record->backends, "cuda")) append(verification.tested_on, result.gpus);
}

}  // namespace

void run_verifications(std::vector<Verification>& verifications, const Prefix& prefix, const Platform& platform,
                       const Host& host) {
  const ScratchFolder scratch(temporary_root());
  TestRunner runner(platform, scratch.path());
  for (Verification& verification : verifications) {
    if (verification.problem) continue;
    const Record& record = *verification.row.record;
    const LoadTest test = load_test_of(record, {prefix}, host);
    const TestResult loading = runner.load({test}).front();
    if (!loading.ok) {
      verification.problem = runner.explain(test, loading, std::nullopt);
      continue;
    }
    note_pass(loading, verification);

    if (platform.python.executable.empty()) continue;
    const auto passes = [&](const std::optional<fs::path>& script) {
      const Check check = check_of(record, script, {prefix}, host);
      const TestResult result = runner.check({check}).front();
      if (result.ok) note_pass(result, verification);
      if (!result.ok) verification.problem = explain_check(check, result);
      return result.ok;
    };
    if (record.on_load && !passes(std::nullopt)) continue;
    if (const auto script = check_script(verification.row, prefix)) verification.checked = passes(script);
  }
}

GroupVerification verify_group(const GroupRow& row, const Platform& platform, const Driver& driver) {
  GroupVerification result{row, row.problem};
  Strings libraries;
  for (const Entry& entry : row.problem ? Entries() : row.fitting) {
    for (const fs::path& library : entry.libraries()) libraries.push_back(library);
  }
  if (libraries.empty()) return result;
  const ScratchFolder scratch(temporary_root());
  write_file(scratch.path() / "order.json", to_text({{"package", row.tool.package}, {"libraries", libraries}}));
  const Outcome outcome =
      run({{platform.python.executable, own_file("python/opsbuild/_scripts/load_entries.py"), "order.json"},
           scratch.path(),
           {},
           0});
  const std::optional<Json> answer = find_result(outcome.output);
  if (!answer) {
    result.problem = {"its load test failed: Python " + outcome.summary(),
                      "check that " + row.tool.package + " can be imported"};
    return result;
  }
  for (const auto& [library, error] : answer->at("errors").get<std::map<std::string, std::string>>()) {
    if (driver.library.empty() && error.starts_with("libcuda.so.1:")) {
      ++result.untested;
    } else {
      result.problem = {fmt::format("{} does not load: {}", library, error),
                        "install what it lacks, or record it again on this system"};
    }
  }
  result.loaded = libraries.size() - answer->at("errors").size();
  return result;
}

}  // namespace opsbuild
