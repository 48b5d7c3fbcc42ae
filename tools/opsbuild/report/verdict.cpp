#include "report/verdict.hpp"

#include <fmt/format.h>

#include <array>
#include <set>

#include "machine/deepspeed.hpp"
#include "manifest/reader.hpp"
#include "prefix/fit.hpp"
#include "prefix/loadability.hpp"
#include "prefix/staleness.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// The manifests that records name, each read once. One that is gone or broken has no ops.
class RecordedManifests {
 public:
  RecordedManifests(const Prefix& prefix, const Machine& machine)
      : harvested_(kept_deepspeed_ops(prefix.harvests(), machine)) {}

  const Op* find(const Record& record) {
    for (const Op& op : harvested_) {
      if (op.name == record.name && op.harvested->accelerator == record.needs.accelerator) return &op;
    }
    const auto [ops, is_new] = read_.try_emplace(record.manifest);
    try {
      if (is_new) {
        for (const Op& op : (record.manifest.empty() ? read_bundled_manifest() : read_manifest(record.manifest)).ops) {
          ops->second[op.name] = op;
        }
      }
    } catch (const Error&) {
      return nullptr;
    }
    return ops->second.contains(record.name) ? &ops->second.at(record.name) : nullptr;
  }

  // After `find` has found nothing.
  bool is_readable(const std::string& manifest) const {
    return read_.contains(manifest) && !read_.at(manifest).empty();
  }

 private:
  std::vector<Op> harvested_;
  std::map<std::string, std::map<std::string, Op>> read_;
};

class Judge {
 public:
  Judge(const Site& site, const Machine& machine)
      : site_(site), prefix_(site.prefix), machine_(machine), host_(host_of(machine)) {}

  Row substituted_row(const std::string& name, const Substitute& substitute, const Op* op) {
    Row result = row(substitute.op, op);
    result.name = name;
    result.substitute = substitute.op;
    Needs needs;
    needs.deepspeed = substitute.deepspeed;
    if (auto problem = deepspeed_misfit(needs, host_, deepspeed_command(name, host_.accelerator, " --substitute"))) {
      result.status = Status::mismatch;
      result.problem = problem;
      result.library.clear();
    }
    return result;
  }

  // A build may be replaced and pruned between our reading its record and its files. Then the records differ.
  Row row(const std::string& name, const Op* op) {
    for (OpRecords records = prefix_.read_records(name);;) {
      Row row = judge_once(name, op, records);
      if (row.status == Status::ready) return row;
      OpRecords now = prefix_.read_records(name);
      if (now == records) return row;
      records = std::move(now);
    }
  }

 private:
  std::string deepspeed_command(const std::string& name, const std::string& accelerator, const char* option) const {
    return fmt::format("{}opsbuild build --from deepspeed{} {}{}",
                       accelerator.empty() || accelerator == "cuda" ? "" : "DS_ACCELERATOR=" + accelerator + " ",
                       option, name.substr(name.find('.') + 1), site_.options);
  }

  std::string rebuild_command(const std::string& name, const Op* op, const Record& newest) const {
    if (name.starts_with(kDeepSpeedOps)) {
      return deepspeed_command(name, host_.accelerator.empty() ? newest.needs.accelerator : host_.accelerator, "");
    }
    const std::string manifest = op == nullptr ? newest.manifest : op->bundled ? "" : op->manifest.string();
    return fmt::format("opsbuild build {}{}{}", name, manifest.empty() ? "" : " --manifest " + shell_quote(manifest),
                       site_.options);
  }

  Row judge_once(const std::string& name, const Op* op, const OpRecords& found) {
    Row row;
    row.name = name;
    if (op != nullptr) row.op = *op;
    row.last_failure = prefix_.read_failure(name);
    if (!found.records.empty()) row.record = found.records.front();
    const std::string rebuild = rebuild_command(name, op, row.record.value_or(Record()));
    const std::string again = fmt::format("build it again with `{}`", rebuild);
    const auto conclude = [&](Status status, const std::optional<Problem>& problem) {
      row.status = status;
      row.problem = problem;
      return row;
    };

    if (found.empty() && row.last_failure) return conclude(Status::failed, row.last_failure->problem);
    if (found.empty())
      return conclude(Status::missing, Problem{"it has not been built", fmt::format("run `{}`", rebuild)});
    const Choice choice = found.records.empty() ? Choice() : choose_record(found.records, host_, rebuild);
    find_stale_variant(found.records, choice.record, again, row);
    if (!choice.record) {
      if (found.unreadable) return conclude(Status::damaged, found.unreadable);
      if (!found.too_new.empty()) {
        return conclude(Status::mismatch, Problem{"it was published by a newer opsbuild", "upgrade opsbuild"});
      }
      if (found.damaged.empty()) return conclude(Status::mismatch, choice.problem);
      return conclude(Status::damaged,
                      Problem{fmt::format("its record {} is damaged", found.damaged[0].string()), again});
    }

    const Record& record = *choice.record;
    row.record = record;
    row.library = prefix_.library(record);
    if (choice.problem) return conclude(Status::mismatch, choice.problem);
    if (const std::string damage = prefix_.damage(record); !damage.empty()) {
      return conclude(Status::damaged, Problem{"its library " + damage, again});
    }
    const std::optional<Inputs> inputs = read_inputs(prefix_.folder(record));
    if (const auto problem = why_unloadable(row.library, inputs ? inputs->borrowed : Strings(), machine_, rebuild)) {
      return conclude(Status::mismatch, problem);
    }
    return conclude(row.stale_variant ? Status::stale : Status::ready, row.stale_variant);
  }

  // `taken` is the variant that a load would take here, if there is one. Only that is compared with the variables.
  void find_stale_variant(const std::vector<Record>& records, const std::optional<Record>& taken,
                          const std::string& again, Row& row) {
    std::optional<Inputs> newest;
    for (const Record& record : records) {
      const bool from_deepspeed = !record.needs.deepspeed.empty();
      const Op* op = row.op && !from_deepspeed ? &*row.op : nullptr;
      const bool has_no_source =
          from_deepspeed ? record.needs.deepspeed != host_.deepspeed : !row.op && record.manifest.empty();
      const std::optional<Inputs> inputs = has_no_source ? std::nullopt : read_inputs(prefix_.folder(record));
      if (!inputs) continue;
      const fs::path manifest = from_deepspeed  ? machine_.deepspeed.root / ""
                                : op != nullptr ? op->manifest
                                                : fs::path(record.manifest);
      const Today today{manifest, op, record == taken ? &machine_.variables : nullptr, newest ? &*newest : nullptr};
      const std::string cause = why_stale(prefix_.folder(record), *inputs, today, hashes_);
      if (!newest && records.size() > 1) newest = inputs;
      if (cause.empty()) continue;
      if (record == taken || records.size() == 1) {
        row.stale_variant = {cause, again};
        row.is_stale_here = true;
        return;
      }
      if (row.stale_variant) continue;
      row.stale_variant = {
          fmt::format("it keeps older code for other machines, in its variant for {}: {}", describe_variant(record),
                      cause),
          fmt::format("build that variant again too, or withdraw all first with `opsbuild remove {}{}`", row.name,
                      site_.options)};
    }
  }

  const Site& site_;
  const Prefix& prefix_;
  const Machine& machine_;
  Host host_;
  FileHashes hashes_;
};

}  // namespace

std::string status_name(Status status) {
  return std::array{"missing", "failed", "mismatch", "damaged", "stale", "ready"}.at(static_cast<size_t>(status));
}

Listing list_ops(const Manifest& manifest, const Prefix& prefix, const Machine& machine) {
  Listing listing;
  RecordedManifests recorded(prefix, machine);
  std::set<std::string> listed;
  const auto add = [&](const std::string& name, const Op* op) {
    if (!listed.insert(name).second) return;
    listing.names.push_back(name);
    if (op == nullptr || op->bundled) {
      const std::vector<Record> records = prefix.read_records(name).records;
      if (!records.empty() && (op == nullptr || !records[0].manifest.empty())) op = recorded.find(records[0]);
      const bool has_manifest =
          !records.empty() && !records[0].manifest.empty() && recorded.is_readable(records[0].manifest);
      if (op == nullptr && has_manifest) listing.orphans.push_back(name);
    }
    if (op != nullptr) listing.ops.push_back(*op);
  };
  for (const Op& op : manifest.ops) {
    // What DeepSpeed lacks has a row only once it has a substitute.
    if (!op.harvested || op.harvested->exists || op.harvested->substitute.empty()) add(op.name, &op);
  }
  for (const std::string& name : prefix.ops()) add(name, nullptr);
  return listing;
}

std::vector<Row> judge(const Listing& listing, const Site& site, const Machine& machine) {
  std::map<std::string, const Op*> entries;
  for (const Op& op : listing.ops) entries[op.name] = &op;
  Judge judge(site, machine);
  std::vector<Row> rows;
  for (const std::string& name : listing.names) {
    const std::optional<Substitute> substitute = site.prefix.read_substitute(name);
    rows.push_back(substitute ? judge.substituted_row(name, *substitute, entries[substitute->op])
                              : judge.row(name, entries[name]));
    Row& row = rows.back();
    if (!row.record || !has_item(listing.orphans, name)) continue;
    row.orphan = {fmt::format("it is no longer in {}, which it was built from", row.record->manifest),
                  fmt::format("if no job needs it, withdraw it with `opsbuild remove {}{}`", name, site.options)};
  }
  return rows;
}

void add_compatibility(std::vector<Row>& rows, const Plan& plan, const Machine& machine) {
  std::map<std::string, const OpPlan*> plans;
  for (const OpPlan& op : plan.ops) plans[op.op.name] = &op;
  for (Row& row : rows) {
    const OpPlan* op = plans[row.substitute.empty() ? row.name : row.substitute];
    if (op == nullptr) continue;
    row.applies = op->applies;
    row.obstacle = op->skip ? op->skip : machine.ninja_problem;
    row.compatible = !row.obstacle;
    if (row.obstacle && row.status == Status::missing) {
      row.problem = {"it has not been built, and cannot be here: " + row.obstacle->cause, row.obstacle->fix};
    }
  }
}

}  // namespace opsbuild
