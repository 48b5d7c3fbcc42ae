#include <fmt/format.h>

#include "build/trials.hpp"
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
  Strings tested_on;
};

// The manifest's own script may import its neighbours, so the build's copy serves only where that is gone or has
// moved on with the sources.
fs::path check_script(const Row& row, const Prefix& prefix) {
  if (row.op && !row.op->check.empty() && !row.is_stale_here) return row.op->check;
  const fs::path copy = prefix.folder(*row.record) / kCheckCopy;
  return is_file(copy) ? copy : fs::path();
}

void run_trials(std::vector<Verification>& verifications, const Prefix& prefix, const Machine& machine) {
  std::vector<Trial> jobs;
  std::vector<Verification*> owners;
  for (Verification& verification : verifications) {
    if (verification.problem) continue;
    const Row& row = verification.row;
    jobs.push_back(load_trial(*row.record, {prefix}, machine));
    const fs::path check = machine.python.executable.empty() ? fs::path() : check_script(row, prefix);
    if (!check.empty()) jobs.push_back(check_trial(*row.record, check, {prefix}, machine));
    owners.resize(jobs.size(), &verification);
  }
  const ScratchFolder scratch(temporary_root());
  Trials trials(machine, scratch.path());
  const std::vector<TrialResult> results = trials.run(jobs);
  for (size_t i = 0; i < jobs.size(); ++i) {
    Verification& verification = *owners[i];
    const bool is_check = !jobs[i].check.empty();
    if (verification.problem) continue;
    if (!results[i].ok) {
      verification.problem =
          is_check ? explain_check(jobs[i], results[i]) : trials.explain(jobs[i], results[i], Origin::elsewhere);
      continue;
    }
    verification.checked = is_check;
    append_new(verification.tested_on, "cpu");
    if (has_item(verification.row.record->backends, "cuda")) append(verification.tested_on, results[i].gpus);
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
  const Manifest manifest = chosen_manifest(options);
  Machine machine = probe_host(options.target);
  if (machine.torch.problem) throw Error(*machine.torch.problem);
  const Site site = required_site(options, machine);
  machine.driver = probe_driver();
  if (machine.driver.problem) print_warning(*machine.driver.problem);

  Listing listing = list_ops(manifest, site.prefix, machine);
  const bool takes_all = options.ops.empty() || site.prefix.unreadable();
  listing.names = takes_all ? required_ops(site) : named_ops(options, listing.names, "the manifest or the prefix");
  std::vector<Verification> verifications;
  for (const Row& row : judge(listing, site, machine)) {
    verifications.push_back({row, row.status == Status::stale ? std::nullopt : row.problem, false, {}});
  }
  run_trials(verifications, site.prefix, machine);

  Json rows = Json::array();
  std::string text;
  for (const Verification& verification : verifications) {
    const std::optional<Problem>& problem = verification.problem;
    text += fmt::format("{:.<24} {}\n", verification.row.name + " ", outcome_text(verification));
    rows.push_back({{"name", verification.row.name},
                    {"status", status_name(verification.row.status)},
                    {"ok", !problem},
                    {"checked", verification.checked},
                    {"tested_on", verification.tested_on},
                    {"reason", text_or_null(problem ? problem->cause : "")},
                    {"fix", text_or_null(problem ? problem->fix : "")}});
  }
  print_data(options.json ? to_text({{"schema", 1}, {"ops", rows}}) : text);
  Exit exit = Exit::good;
  for (const Verification& verification : verifications) {
    if (!verification.problem) continue;
    print_error({fmt::format("`{}` does not pass: {}", verification.row.name, verification.problem->cause),
                 verification.problem->fix});
    exit = Exit::failed;
  }
  return exit;
}

}  // namespace opsbuild
