#include "report/verdict.hpp"

#include <fmt/format.h>

#include <array>
#include <set>

#include "prefix/fit.hpp"
#include "prefix/loadability.hpp"
#include "prefix/staleness.hpp"
#include "prefix/variants.hpp"
#include "sources/history.hpp"

namespace opsbuild {
namespace {

// Gives each op its status, from its records in the prefix and from the machine.
//
// The status is the first that applies of: missing or failed, mismatch, damaged, stale, ready. _runtime/loader.py goes
// through the same steps in the same words, except that it never asks about staleness. A Judge only reads files, and
// takes no lock. One serves all the ops of a report, so that a header which they share is hashed once.
class Judge {
 public:
  Judge(const NamedPrefix& where, const Platform& platform, const Host& host)
      : prefix_(where.prefix),
        options_(where.options),
        platform_(platform),
        host_(host),
        histories_(prefix_, platform) {}

  // `op` is the bundled one.
  Row substituted_row(const std::string& name, const Substitute& substitute, const Op* op) {
    Row result = row(substitute.op, op);
    result.name = name;
    result.substitute = substitute.op;
    if (const auto problem = histories_.of(name).substitute_misfit(name, substitute, host_, options_)) {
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
  Row judge_once(const std::string& name, const Op* op, const OpRecords& found) {
    Row row;
    row.name = name;
    if (op != nullptr) row.op = *op;
    row.last_failure = prefix_.read_failure(name);
    if (!found.records.empty()) row.record = found.records.front();
    const std::string rebuild = histories_.of(name, row.record.value_or(Record()))
                                    .rebuild_command(name, op, row.record.value_or(Record()), host_) +
                                options_;
    const std::string again = fmt::format("build it again with `{}`", rebuild);
    const auto conclude = [&](Status status, const std::optional<Problem>& problem) {
      row.status = status;
      row.problem = problem;
      return row;
    };

    if (found.empty() && row.last_failure) return conclude(Status::failed, row.last_failure->problem);
    if (found.empty())
      return conclude(Status::missing, Problem{"it has not been built", fmt::format("run `{}`", rebuild)});
    const std::vector<Record> variants = marked_variants(found.records, op);
    const Choice choice = variants.empty() ? Choice() : choose_record(variants, host_, rebuild);
    find_stale_variant(variants, choice.record, again, row);
    if (!choice.record) {
      if (found.unreadable) return conclude(Status::damaged, found.unreadable);
      if (!found.too_new.empty()) {
        return conclude(Status::mismatch, Problem{"it was published by a newer opsbuild", "upgrade opsbuild"});
      }
      if (found.damaged.empty())
        return conclude(choice.problem->kind == Kind::stale_code ? Status::stale : Status::mismatch, choice.problem);
      return conclude(Status::damaged,
                      Problem{fmt::format("its record {} is damaged", found.damaged[0].string()), again});
    }

    const Record& record = *choice.record;
    row.record = record;
    row.library = prefix_.library(record);
    if (choice.problem) return conclude(Status::mismatch, choice.problem);
    if (const std::string damage = prefix_.damage(record); !damage.empty()) {
      return conclude(Status::damaged, Problem{damage, again, Kind::truncated_library});
    }
    const std::shared_ptr<const Inputs> inputs = read_inputs(prefix_.folder(record));
    if (const auto problem = why_unloadable(row.library, inputs ? inputs->borrowed : Strings(), platform_, rebuild)) {
      return conclude(Status::mismatch, problem);
    }
    if (const auto problem = lacking_sanitizer(record.dependencies)) return conclude(Status::mismatch, problem);
    if (record.fingerprint && !record.unknown_input.empty() && !row.stale_variant) {
      return conclude(
          Status::stale,
          Problem{fmt::format("it cannot be checked, since the header in {} is not known", record.unknown_input),
                  "write that header's name out in the test, and " + again, Kind::stale_code});
    }
    return conclude(row.stale_variant ? Status::stale : Status::ready, row.stale_variant);
  }

  // The hook compares a build with the job's own files. Where it has them all, it needs no other build's word.
  std::vector<Record> marked_variants(const std::vector<Record>& records, const Op* op) {
    std::vector<Record> marked = with_outdated_marked(records, prefix_);
    for (Record& record : marked) {
      if (record.why_outdated.empty() || !record.fingerprint) continue;
      const std::optional<Today> today = histories_.of(record.name, record).today(record, op);
      const std::shared_ptr<const Inputs> inputs = read_inputs(prefix_.folder(record));
      if (today && inputs && has_every_source(*inputs, *today, hashes_)) record.why_outdated.clear();
    }
    return marked;
  }

  // `taken` is the variant that a load would take here, if there is one. Only that is compared with the variables.
  void find_stale_variant(const std::vector<Record>& records, const std::optional<Record>& taken,
                          const std::string& again, Row& row) {
    for (const Record& record : records) {
      if (is_left_behind(record, records)) continue;
      std::optional<Today> today = histories_.of(row.name, record).today(record, row.op ? &*row.op : nullptr);
      const std::shared_ptr<const Inputs> inputs = today ? read_inputs(prefix_.folder(record)) : nullptr;
      if (inputs && record == taken) today->variables = &platform_.variables;
      std::string cause = inputs ? why_stale(prefix_.folder(record), *inputs, *today, hashes_) : "";
      if (cause.empty()) cause = record.why_outdated;
      if (cause.empty()) continue;
      if (record == taken || records.size() == 1) {
        row.stale_variant = {cause, again, Kind::stale_code};
        row.is_stale_here = true;
        return;
      }
      if (row.stale_variant) continue;
      row.stale_variant = {
          fmt::format("it keeps older code for other machines, in its variant for {}{}: {}", describe_variant(record),
                      record.why_outdated.empty() ? "" : ", which no job will load", cause),
          fmt::format("build that variant again too, or withdraw all first with `opsbuild remove {}{}`", row.name,
                      options_),
          Kind::stale_code};
    }
  }

  const Prefix& prefix_;
  const std::string& options_;
  const Platform& platform_;
  const Host& host_;
  Histories histories_;
  FileHashes hashes_;
};

}  // namespace

std::string status_name(Status status) {
  return std::array{"missing", "failed", "mismatch", "damaged", "stale", "ready"}.at(static_cast<size_t>(status));
}

Listing list_ops(const Catalog& catalog, const Prefix& prefix, const Platform& platform, const Strings& named) {
  Listing listing;
  const Histories histories(prefix, platform);
  std::set<std::string> listed;
  const auto add = [&](const std::string& name, const Op* op) {
    if (!listed.insert(name).second) return;
    listing.names.push_back(name);
    if (op == nullptr || catalog.is_default) {
      const std::vector<Record> records = prefix.read_records(name).records;
      if (!records.empty() && (op == nullptr || records[0].manifest != op->origin.recorded_manifest)) {
        const Trace trace = histories.of(name, records[0]).trace(records[0]);
        op = trace.op;
        if (trace.is_orphan) listing.orphans.push_back(name);
      }
    }
    if (op != nullptr) listing.ops.push_back(*op);
  };
  for (const Op& op : catalog.ops) {
    if (op.only_if_named && !has_item(named, op.name) && prefix.read_records(op.name).records.empty()) continue;
    // A placeholder that could have a substitute gets its row from the prefix, once that has been built.
    if (!op.is_placeholder || op.substitute.empty()) add(op.name, &op);
  }
  for (const std::string& name : prefix.ops()) add(name, nullptr);
  return listing;
}

std::vector<Row> judge(const Listing& listing, const NamedPrefix& where, const Platform& platform, const Host& host) {
  std::map<std::string, const Op*> entries;
  for (const Op& op : listing.ops) entries[op.name] = &op;
  Judge judge(where, platform, host);
  std::vector<Row> rows;
  for (const std::string& name : listing.names) {
    const std::optional<Substitute> substitute = where.prefix.read_substitute(name);
    rows.push_back(substitute ? judge.substituted_row(name, *substitute, entries[substitute->op])
                              : judge.row(name, entries[name]));
    Row& row = rows.back();
    if (!row.record || !has_item(listing.orphans, name)) continue;
    row.orphan = {fmt::format("it is no longer in {}, which it was built from", row.record->manifest),
                  fmt::format("if no job needs it, withdraw it with `opsbuild remove {}{}`", name, where.options)};
  }
  return rows;
}

void add_compatibility(std::vector<Row>& rows, const std::vector<Op>& ops, const PlanContext& context) {
  std::map<std::string, const Op*> by_name;
  for (const Op& op : ops) by_name[op.name] = &op;
  for (Row& row : rows) {
    const Op* op = by_name[row.substitute.empty() ? row.name : row.substitute];
    if (op == nullptr) continue;
    const OpPlan plan = assess(*op, context);
    row.applies = plan.applies;
    row.obstacle = plan.skip ? plan.skip : context.machine.ninja.problem;
    row.compatible = !row.obstacle;
    if (row.obstacle && row.status == Status::missing) {
      row.problem = row.obstacle->after("it has not been built, and cannot be here: ");
    }
  }
}

}  // namespace opsbuild
