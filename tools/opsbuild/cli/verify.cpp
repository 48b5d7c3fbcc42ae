#include <fmt/format.h>

#include "build/op_tests.hpp"
#include "cli/commands.hpp"
#include "machine/driver.hpp"
#include "prefix/inputs.hpp"
#include "support/console.hpp"
#include "support/json.hpp"

namespace opsbuild {
namespace {

struct Verification {
  Row row;
  std::optional<Problem> problem;
  bool checked = false;
  Strings tested_on = {};
};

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

void run_tests(std::vector<Verification>& verifications, const Prefix& prefix, const Platform& platform,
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

std::string outcome_text(const Verification& verification) {
  if (verification.problem) return "FAILED";
  std::string text = "ok: checksum, load test";
  text += verification.checked ? ", check on " + join_prose(verification.tested_on) : "; no check was run";
  if (has_item(verification.row.record->backends, "cuda") && verification.tested_on.size() < 2) {
    text += "; its CUDA code was not run";
  }
  return verification.row.status == Status::stale ? text + "; it is stale" : text;
}

}  // namespace

Exit run_verify(const Options& options) {
  const Catalog manifest = chosen_manifest(options);
  const Platform platform = probe_platform(options.torch);
  if (platform.torch.problem) throw Error(*platform.torch.problem);
  const NamedPrefix where = required_prefix(options, platform);
  const Driver driver = probe_driver();
  if (driver.problem) print_warning(*driver.problem);
  const Host host = host_of(platform, driver);

  Listing listing = list_ops(manifest, where.prefix, platform);
  const bool takes_all = options.ops.empty() || where.prefix.unreadable();
  listing.names = takes_all ? required_ops(where)
                            : checked_names(typed_names(options), listing.names, "the manifest or the prefix");
  std::vector<Verification> verifications;
  for (const Row& row : judge(listing, where, platform, host)) {
    verifications.push_back({.row = row, .problem = row.status == Status::stale ? std::nullopt : row.problem});
  }
  run_tests(verifications, where.prefix, platform, host);

  Json rows = Json::array();
  std::string text;
  for (const Verification& verification : verifications) {
    const std::optional<Problem>& problem = verification.problem;
    text += fmt::format("{:.<24} {}\n", verification.row.name + " ", outcome_text(verification));
    rows.push_back(with_problem<Json>({{"name", verification.row.name},
                                       {"status", status_name(verification.row.status)},
                                       {"ok", !problem},
                                       {"checked", verification.checked},
                                       {"tested_on", verification.tested_on}},
                                      problem));
  }
  print_data(options.json ? to_text({{"schema", 1}, {"ops", rows}}) : text);
  Exit exit = Exit::good;
  for (const Verification& verification : verifications) {
    if (!verification.problem) continue;
    print_error(verification.problem->after(fmt::format("`{}` does not pass: ", verification.row.name)));
    exit = Exit::failed;
  }
  return exit;
}

}  // namespace opsbuild
