#include "prefix/merge.hpp"

#include <fmt/format.h>

#include "prefix/entry_upkeep.hpp"
#include "prefix/ownership.hpp"
#include "prefix/sharing.hpp"
#include "prefix/variants.hpp"

namespace opsbuild {
namespace {

struct Offer {
  const Prefix* source;
  Record record;
};

std::optional<Record> same_variant(const Record& record, const Prefix& prefix) {
  for (const Record& other : prefix.read_records(record.name).records) {
    if (is_same_variant(other, record)) return other;
  }
  return std::nullopt;
}

// Call `read` for each source in order, and then `publish_all`. Reading only collects the builds, and a later one
// replaces an earlier one of the same variant, so each variant is published once.
class Merger {
 public:
  Merger(const Prefix& prefix, Effect effect) : prefix_(prefix), effect_(effect) {}

  void read(const Prefix& source) {
    for (const std::string& op : source.ops()) {
      const OpRecords found = source.read_records(op);
      const std::string about = fmt::format("`{}` in {}", op, source.root().string());
      if (found.unreadable) result.errors.push_back(*found.unreadable);
      if (!found.too_new.empty())
        result.errors.push_back({about + " was published by a newer opsbuild", "upgrade opsbuild"});
      for (const fs::path& file : found.damaged) {
        result.errors.push_back({fmt::format("the record {} is damaged", file.string()), "build that op again there"});
      }
      if (const std::optional<Failure> failure = source.read_failure(op)) {
        (found.records.empty() && !failure->is_skip ? result.errors : result.warnings)
            .push_back(failure->problem.after(fmt::format("the last build of {} failed: ", about)));
      }
      for (const Record& record : found.records) {
        std::erase_if(offers_[op], [&](const Offer& offer) {
          const bool is_replaced = is_same_variant(offer.record, record);
          if (is_replaced) note_if_going_back(offer, {&source, record});
          return is_replaced;
        });
        offers_[op].push_back({&source, record});
      }
      const std::optional<Substitute> substitute = source.read_substitute(op);
      if (substitute || (op.starts_with(kDeepSpeedOps) && !found.records.empty())) substitutes_[op] = substitute;
    }
    for (const fs::path& file : list_folder(source.builder_notes())) {
      // It only saves time, and only on a machine that has the DeepSpeed which it describes.
      const Json answer = file.extension() == ".json" && may_replace_note(file) ? read_builder_note(file) : Json();
      const Json root = answer.contains("root") ? answer["root"] : Json();
      if (root.is_string() && is_folder(root.get<std::string>())) builder_notes_[file.filename()] = answer;
    }
  }

  void publish_all() {
    for (const auto& [op, offers] : offers_) {
      for (const Offer& offer : offers) take(offer);
    }
    if (effect_ == Effect::pretend) return;
    for (const auto& [op, substitute] : substitutes_) {
      if (!prefix_.read_records(substitute ? substitute->op : op).records.empty())
        set_substitute(op, substitute, prefix_);
    }
    for (const auto& [name, answer] : builder_notes_) {
      if (may_replace_note(prefix_.builder_notes() / name))
        replace_file(prefix_.builder_notes() / name, builder_note_text(answer));
    }
  }

  Merged result;

 private:
  // The order of the sources is how a user goes back, but it may also be a slip.
  void note_if_going_back(const Offer& replaced, const Offer& winner) {
    const Record& later = replaced.record;
    if (later.published_ns <= winner.record.published_ns) return;
    const std::string cause = why_outdated_by(later, read_inputs(replaced.source->folder(later)).get(), winner.record,
                                              read_inputs(winner.source->folder(winner.record)).get());
    if (cause.empty()) return;
    result.warnings.push_back(
        {fmt::format("`{}` goes back to the older code of {}: {}", later.name, winner.source->root().string(), cause),
         "if that is not meant, build it again there, or merge the newer build last"});
  }

  // Returns how the copy is damaged; empty if it is whole.
  std::string copy_and_publish(const Offer& offer) const {
    std::string damage = offer.source->damage(offer.record);
    if (!damage.empty() || effect_ == Effect::pretend) return damage;
    // If the prefix has this build as an older release stored it, jobs may have those files open.
    const std::shared_ptr<const Inputs> present = read_inputs(prefix_.folder(offer.record));
    const SharedBuild shared =
        present && !present->is_hidden ? SharedBuild{offer.record} : fit_to_share(offer.record, *offer.source);
    const ScratchFolder staging(prefix_.staging(), Access::as_umask_allows);
    const Prefix staged(staging.path());
    const fs::path folder = offer.source->folder(offer.record);
    for (const fs::path& file : list_folder(folder)) {
      if (!is_file(file) || file.filename().c_str()[0] == '.') continue;
      const std::optional<std::string> content =
          shared.replaced.contains(file.filename()) ? shared.replaced.at(file.filename()) : try_read_file(file);
      if (!content) return fmt::format("its library is in {}, which cannot be read whole", folder.string());
      write_file(staged.folder(shared.record) / file.filename(), *content, Flush::to_disk);
    }
    damage = staged.damage(shared.record);
    if (damage.empty()) publish(staged, shared.record, prefix_);
    return damage;
  }

  void take(const Offer& offer) {
    const Record& record = offer.record;
    const std::string what = fmt::format("{} ({})", record.name, describe_variant(record));
    std::optional<Record> present = same_variant(record, prefix_);
    if (present && present->build == record.build && present->tested_on == record.tested_on &&
        present->skipped_checks == record.skipped_checks && present->published_ns >= record.published_ns &&
        prefix_.damage(*present).empty()) {
      if (effect_ == Effect::apply) finish_publishing(record.name, prefix_);
      ++result.unchanged;
      return;
    }
    if (present) note_if_going_back({&prefix_, *present}, offer);
    const std::string damage = copy_and_publish(offer);
    if (damage.empty()) return result.published.push_back(what);
    // The source may have been built again and pruned while we read it.
    const std::optional<Record> now = same_variant(record, *offer.source);
    if (now && now->build != record.build) return take({offer.source, *now});
    result.errors.push_back({fmt::format("{} is left out: {}", what, damage),
                             fmt::format("build it again in {}", offer.source->root().string()),
                             Kind::truncated_library});
  }

  const Prefix& prefix_;
  Effect effect_;
  std::map<std::string, std::vector<Offer>> offers_;  // by op
  std::map<std::string, std::optional<Substitute>> substitutes_;
  std::map<std::string, Json> builder_notes_;
};

}  // namespace

Merged merge_prefixes(const std::vector<Prefix>& sources, const Prefix& prefix, Effect effect) {
  Merger merger(prefix, effect);
  for (const Prefix& source : sources) merger.read(source);
  merger.publish_all();
  merge_entries(sources, prefix, effect, merger.result);
  return merger.result;
}

}  // namespace opsbuild
