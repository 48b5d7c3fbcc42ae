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

std::string outcome_text(const GroupVerification& verification) {
  if (verification.problem) return "FAILED";
  std::string text = "ok: checksums of " + entry_count(verification.row.fitting.size());
  if (verification.loaded > 0) text += ", load test";
  if (verification.untested > 0) text += "; with no NVIDIA driver here, what needs one was not loaded";
  return verification.row.gpu_archs().empty() ? text : text + "; its GPU code was not run";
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
  Strings groups = entry_groups(where.prefix);
  if (takes_all) {
    listing.names = required_ops(where);
  } else {
    Strings known = listing.names;
    append(known, groups);
    listing.names = checked_names(with_tools_expanded(typed_names(options), groups, listing.names), known,
                                  "the manifest or the prefix");
    std::erase_if(groups, [&](const std::string& group) { return !has_item(listing.names, group); });
    std::erase_if(listing.names, [&](const std::string& name) { return has_item(groups, name); });
  }
  std::vector<Verification> verifications;
  for (const Row& row : judge(listing, where, platform, host)) {
    if (takes_all && row.is_done_without()) continue;
    verifications.push_back(
        {.row = row, .problem = row.status == Status::stale && !row.library.empty() ? std::nullopt : row.problem});
  }
  if (!verifications.empty()) run_verifications(verifications, where.prefix, platform, host);

  Json rows = Json::array();
  std::string text;
  std::vector<Problem> errors;
  const auto note = [&](const auto& verification) {
    text += fmt::format("{:.<24} {}\n", verification.row.name + " ", outcome_text(verification));
    if (verification.problem)
      errors.push_back(verification.problem->after(fmt::format("`{}` does not pass: ", verification.row.name)));
  };
  for (const Verification& verification : verifications) {
    const std::optional<Problem>& problem = verification.problem;
    note(verification);
    rows.push_back(with_problem<Json>({{"name", verification.row.name},
                                       {"status", status_name(verification.row.status)},
                                       {"ok", !problem},
                                       {"checked", verification.checked},
                                       {"tested_on", verification.tested_on}},
                                      problem));
  }
  Json json = {{"schema", 1}, {"ops", rows}};
  for (const GroupRow& group : judge_groups(groups, where, platform, host)) {
    if (takes_all && group.is_incidental && group.status == Status::mismatch) continue;
    const GroupVerification verification = verify_group(group, platform, driver);
    note(verification);
    json["groups"].push_back(with_problem<Json>({{"name", group.name},
                                                 {"status", status_name(group.status)},
                                                 {"ok", !verification.problem},
                                                 {"entries", group.fitting.size()},
                                                 {"loaded", verification.loaded}},
                                                verification.problem));
  }
  print_data(options.json ? to_text(json) : text);
  for (const Problem& error : errors) print_error(error);
  return errors.empty() ? Exit::good : Exit::failed;
}

}  // namespace opsbuild
