#include "prefix/publish.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <chrono>
#include <set>

#include "prefix/in_use.hpp"
#include "prefix/loadability.hpp"
#include "prefix/ownership.hpp"
#include "prefix/variants.hpp"
#include "support/fatbin.hpp"
#include "support/hidden.hpp"
#include "support/json.hpp"
#include "support/private_files.hpp"

namespace opsbuild {
namespace {

void touch(const fs::path& path) {
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
}

bool same_files(const fs::path& staged, const fs::path& published) {
  const auto same = [&](const fs::path& file) { return hash_file(file) == hash_file(published / file.filename()); };
  return std::ranges::all_of(list_folder(staged), same);
}

// `before` are the op's earlier records, whose major versions may no longer have a build.
void update_links(const std::string& op, const std::vector<Record>& before, const Prefix& prefix) {
  std::set<fs::path> current;
  for (const Record& record : prefix.read_records(op).records) {
    std::error_code absent;
    const fs::path target = fs::path("../builds") / record.build / record.library;
    const bool newest = current.insert(prefix.link(record)).second;
    const bool is_outdated = newest && fs::read_symlink(prefix.link(record), absent) != target;
    if (is_outdated && may_replace_link(prefix.link(record))) replace_link(prefix.link(record), target);
  }
  for (const Record& record : before) {
    if (!current.contains(prefix.link(record)) && may_replace_link(prefix.link(record)))
      fs::remove(prefix.link(record));
  }
}

void remove_shared_log(const std::string& op, const Prefix& prefix) {
  if (may_replace_log(op, prefix)) fs::remove(prefix.failure_log(op));
}

void forget_failure(const std::string& op, const Prefix& prefix) {
  remove_shared_log(op, prefix);
  if (may_replace_note(prefix.failure_file(op))) fs::remove(prefix.failure_file(op));
}

void write_failure_note(const std::string& op, const Problem& problem, Json note, const Prefix& prefix) {
  if (!may_replace_note(prefix.failure_file(op))) return;
  note.update({{"schema", kPrefixSchema},
               {"cause", hidden_in_text(problem.cause)},
               {"fix", hidden_in_text(problem.fix)},
               {"kind", kind_name(problem.kind)},
               {"fix_tried", problem.is_tried}});
  try {
    remove_shared_log(op, prefix);
    replace_file(prefix.failure_file(op), to_text(note));
  } catch (const fs::filesystem_error&) {
    // The error is printed all the same.
  }
}

// Staged records are read first: publishing moves a record from there to the prefix, so it is seen in one or both.
std::set<std::string> builds_in_use(const Prefix& prefix) {
  std::set<std::string> builds;
  Paths roots = list_folder(prefix.staging());
  roots.push_back(prefix.root());
  for (const fs::path& root : roots) {
    for (const fs::path& op : list_folder(root / "records")) {
      const OpRecords found = Prefix(root).read_records(op.filename());
      for (const Record& record : found.records) builds.insert(record.build);
      // A record that we cannot read may point at any build of its op.
      const bool opaque = found.unreadable || !found.too_new.empty() || !found.damaged.empty();
      if (opaque && root == prefix.root()) builds.insert(op.filename());
    }
  }
  return builds;
}

bool is_in_use(const std::string& build, const std::set<std::string>& in_use) {
  return in_use.contains(build) || in_use.contains(build.substr(0, build.rfind('-')));
}

// The note names the folder's inode, so that it says nothing of a copy, which another job may have open.
std::string retirement_note(const fs::path& folder) {
  struct stat status {};
  return stat(folder.c_str(), &status) == 0 ? fmt::format("unused inode {}\n", status.st_ino) : "";
}

bool is_retired(const std::string& build, const Prefix& prefix) {
  return try_read_stored(prefix.retired() / build, 64) == retirement_note(prefix.builds() / build);
}

void retire(const std::string& build, const Prefix& prefix) {
  touch(prefix.builds() / build);
  try {
    replace_file(prefix.retired() / build, retirement_note(prefix.builds() / build));
  } catch (const fs::filesystem_error&) {
    // With no room for the note, the build only stays longer.
  }
}

void forget_retirement(const std::string& build, const Prefix& prefix) {
  const fs::path note = prefix.retired() / build;
  if (try_read_stored(note, 64).value_or("").starts_with("unused inode ")) fs::remove(note);
}

// Older releases recorded every GPU that any file had code for. Such a record must give way to a new one for the same
// GPU code, or it would go on being chosen for the GPUs that it names wrongly.
Record with_true_gpus(Record earlier, const Prefix& prefix, const Record& record, const Prefix& staged) {
  if (!earlier.needs.ptx_only && record.needs.ptx_only &&
      try_read_fatbins(prefix.library(earlier)) == try_read_fatbins(staged.library(record))) {
    earlier.needs.gpu_archs = record.needs.gpu_archs;
  }
  return earlier;
}

// A record takes over the file of one that it replaces, so that a single rename does both.
std::string file_name_for(const Record& record, const std::vector<Record>& replaced, const std::vector<Record>& all) {
  if (!replaced.empty()) return replaced.front().stored_as;
  std::string name = variant_name(record);
  while (std::ranges::count(all, name, &Record::stored_as) > 0)  // it is for another glibc or libstdc++
    name = name.substr(0, name.rfind('-') + 1) + hash_words({name, record.build}).substr(0, 12);
  return name;
}

}  // namespace

FileLock lock_for_change(const Prefix& prefix) {
  return FileLock(prefix.root() / ".publish.lock");
}

void forbid_writing(const fs::path& file) {
  std::error_code no_modes;
  fs::permissions(file, fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write,
                  fs::perm_options::remove, no_modes);
}

int64_t publication_time(int64_t newest_ns) {
  const int64_t now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  return std::max(now, std::min(newest_ns, INT64_MAX - 1) + 1);
}

void require_usable(const Prefix& prefix) {
  if (const std::optional<Problem> problem = has_loader_variable(prefix.root())) {
    throw usage_error(fmt::format("no op could be loaded from {}: {}", prefix.root().string(), problem->cause),
                      "choose another folder with --prefix", problem->kind);
  }
  refuse_users_folder(prefix);
  try {
    if (!is_file(prefix.mark())) write_file(prefix.mark(), "opsbuild publishes ops in this folder.\n");
    const ScratchFolder scratch(prefix.staging());
    write_file(scratch.path() / "test", "test");
  } catch (const fs::filesystem_error& error) {
    const bool full = error.code().value() == ENOSPC || error.code().value() == EDQUOT;
    throw Error(
        {fmt::format("cannot write to the prefix {}: {}", prefix.root().string(), error.code().message()),
         (full ? fmt::format("make room on {}, as with `opsbuild prune`, or ", mount_point(prefix.root()).string())
               : "run as the folder's owner, or ") +
             "choose another with `--prefix DIR` and set OPSBUILD_PREFIX=DIR for the job",
         full ? Kind::disk_full : Kind::cache_unwritable});
  }
  if (is_noexec(prefix.root())) {
    throw Error({fmt::format("the prefix {} is on {}, which is mounted noexec, so no library can be loaded from it",
                             prefix.root().string(), mount_point(prefix.root()).string()),
                 "choose a folder on another file system with `--prefix DIR`, or remount that one with `exec`",
                 Kind::noexec_mount});
  }
}

void publish(const Prefix& staged, Record record, const Prefix& prefix) {
  const FileLock lock = lock_for_change(prefix);
  const std::vector<Record> before = prefix.read_records(record.name).records;
  const bool is_merged = record.published_ns != 0;
  std::vector<Record> replaced = before;
  std::erase_if(replaced, [&](const Record& earlier) {
    const Record corrected = with_true_gpus(earlier, prefix, record, staged);
    return is_merged ? !is_same_variant(record, corrected) : !takes_the_place_of(record, corrected);
  });
  record.stored_as = file_name_for(record, replaced, before);
  if (!is_merged) record.published_ns = publication_time(before.empty() ? 0 : before.front().published_ns);
  for (const Record& earlier : replaced) std::erase(record.outdates, earlier.build);
  forbid_writing(staged.library(record));
  replace_file(staged.record_file(record), record_text(record), Flush::to_disk);
  fs::create_directories(prefix.builds());
  fs::create_directories(prefix.records_of(record.name));

  const fs::path folder = prefix.folder(record);
  touch(folder);
  if (!same_files(staged.folder(record), folder)) {
    std::error_code error;
    fs::rename(folder, staged.root() / unique_name(), error);  // a damaged copy, if there is one
    touch(staged.folder(record));
    fs::rename(staged.folder(record), folder, error);
    if (error && !same_files(staged.folder(record), folder)) throw fs::filesystem_error("", folder, error);
  }
  for (const Record& earlier : replaced) retire(earlier.build, prefix);
  forget_retirement(record.build, prefix);
  fs::rename(staged.record_file(record), prefix.record_file(record));
  for (size_t i = 1; i < replaced.size(); ++i) fs::remove(prefix.record_file(replaced[i]));
  update_links(record.name, before, prefix);
  forget_failure(record.name, prefix);
}

void refresh_record(Record record, const Strings& outdates, const Prefix& prefix) {
  const FileLock lock = lock_for_change(prefix);
  const std::vector<Record> records = prefix.read_records(record.name).records;
  if (has_item(records, record) && (records.front() != record || record.outdates != outdates)) {
    record.outdates = outdates;
    record.published_ns = publication_time(records.front().published_ns);
    replace_file(prefix.record_file(record), record_text(record), Flush::to_disk);
  }
  update_links(record.name, {}, prefix);
  forget_failure(record.name, prefix);
}

void finish_publishing(const std::string& op, const Prefix& prefix) {
  const FileLock lock = lock_for_change(prefix);
  update_links(op, {}, prefix);
}

fs::path record_failure(const std::string& op, const Problem& problem, const std::string& log, const Prefix& prefix,
                        const fs::path& build_dir) {
  fs::path file = build_dir / "logs" / fmt::format("{}-{}.log", op, hash_text(prefix.root().native()).substr(0, 20));
  try {
    const PrivateWriting commands_may_hold_secrets;
    replace_file(file, std::string(kLogHeading) + log);
  } catch (const fs::filesystem_error&) {
    file.clear();
  }
  write_failure_note(op, problem, {{"log", hidden_folders(file.native())}}, prefix);
  return file;
}

void record_skip(const std::string& op, const Problem& problem, const Prefix& prefix) {
  write_failure_note(op, problem, {{"skipped", true}}, prefix);
}

void set_substitute(const std::string& op, const std::optional<Substitute>& substitute, const Prefix& prefix) {
  const bool is_ours = may_replace_note(prefix.substitute_file(op));
  if (!substitute) {
    if (is_ours) fs::remove(prefix.substitute_file(op));
    return;
  }
  if (!is_ours) throw Error({"opsbuild did not write " + prefix.substitute_file(op).string(), "move that file away"});
  replace_file(prefix.substitute_file(op),
               to_text({{"schema", kPrefixSchema}, {"op", substitute->op}, {"deepspeed", substitute->deepspeed}}),
               Flush::to_disk);
  forget_failure(op, prefix);
}

void withdraw(const std::string& op, const Prefix& prefix) {
  set_substitute(op, std::nullopt, prefix);
  const FileLock lock = lock_for_change(prefix);
  const std::vector<Record> before = prefix.read_records(op).records;
  for (const Record& record : before) retire(record.build, prefix);
  // The folder stays, because a publisher may be about to rename a record into it.
  for (const fs::path& file : list_folder(prefix.records_of(op))) {
    if (file.extension() == ".json" && is_our_record(file)) fs::remove(file);
  }
  update_links(op, before, prefix);
  forget_failure(op, prefix);
}

Pruned prune(const Prefix& prefix, std::chrono::seconds age, Jobs jobs, Effect effect) {
  const fs::file_time_type cutoff = fs::file_time_type::clock::now() - age;
  refuse_users_folder(prefix);
  Pruned pruned;
  if (const std::optional<Problem> problem = prefix.unreadable()) throw Error(*problem);
  if (!is_prefix(prefix)) return pruned;
  std::optional<ScratchFolder> trash;
  if (effect == Effect::apply) {
    ScratchFolder::remove_abandoned(prefix.staging());
    trash.emplace(prefix.staging(), Access::as_umask_allows);
  }
  const FileLock lock = trash ? lock_for_change(prefix) : FileLock("");

  const Paths folders = list_folder(prefix.builds());
  const std::set<std::string> in_use = builds_in_use(prefix);
  const std::string shared = jobs == Jobs::may_be_running ? why_shared(prefix.builds()) : "";
  std::map<std::string, uint64_t> sizes;
  for (const fs::path& folder : folders) {
    std::error_code gone;
    const std::string name = folder.filename();
    if (is_in_use(name, in_use) || !is_our_build(folder)) continue;
    if (age.count() > 0 && !is_retired(name, prefix)) {
      if (trash) retire(name, prefix);
      continue;
    }
    if (std::is_gt(fs::last_write_time(folder, gone) <=> cutoff) || gone) continue;
    if (jobs == Jobs::may_be_running && (!shared.empty() || is_open_here(folder))) {
      pruned.spared.push_back(name);
      pruned.why_shared = shared;
      continue;
    }
    uint64_t size_bytes = 0;
    for (const fs::path& file : list_folder(folder)) size_bytes += is_file(file) ? fs::file_size(file, gone) : 0;
    if (trash) fs::rename(folder, trash->path() / name, gone);
    if (gone && is_folder(folder)) throw fs::filesystem_error("", folder, gone);
    if (!gone) sizes[name] = size_bytes;
  }

  // Where locks are not honoured, a publisher may have taken one of them up again meanwhile.
  const std::set<std::string> in_use_now = builds_in_use(prefix);
  for (const auto& [name, size_bytes] : sizes) {
    std::error_code published_anew;
    if (trash && is_in_use(name, in_use_now)) {
      fs::rename(trash->path() / name, prefix.builds() / name, published_anew);
    } else {
      pruned.builds.push_back(name);
      pruned.size_bytes += size_bytes;
    }
  }
  for (const fs::path& note : trash ? list_folder(prefix.retired()) : Paths()) {
    const std::string name = note.filename();
    if (in_use_now.contains(name) || !is_folder(prefix.builds() / name)) forget_retirement(name, prefix);
  }
  for (const fs::path& link : trash ? list_folder(prefix.root() / "lib") : Paths()) {
    if (link.filename().string().starts_with("libopsbuild_") && fs::is_symlink(link) && !is_file(link) &&
        may_replace_link(link))
      fs::remove(link);
  }
  return pruned;
}

}  // namespace opsbuild
