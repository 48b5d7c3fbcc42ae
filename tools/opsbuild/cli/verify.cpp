#include <fmt/format.h>

#include "cli/commands.hpp"
#include "machine/driver.hpp"
#include "pipeline/verification.hpp"
#include "support/console.hpp"
#include "support/json.hpp"

namespace opsbuild {
namespace {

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
    verifications.push_back(
        {.row = row, .problem = row.status == Status::stale && !row.library.empty() ? std::nullopt : row.problem});
  }
  run_verifications(verifications, where.prefix, platform, host);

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
