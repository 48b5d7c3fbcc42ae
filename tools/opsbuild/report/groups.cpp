#include "report/groups.hpp"

#include <fmt/format.h>

#include "prefix/loadability.hpp"
#include "support/parallel.hpp"

namespace opsbuild {
namespace {

// The rule of _tools/contract.py, in its words, less the adapter's own objection.
class GroupJudge {
 public:
  GroupJudge(const NamedPrefix& where, const Platform& platform, const Host& host)
      : where_(where), platform_(platform), host_(host), is_noexec_(is_noexec(where.prefix.root())) {}

  GroupRow row(const std::string& group) {
    GroupRow row{group};
    std::optional<Problem> unfit;
    if (const fs::path folder = where_.prefix.entries() / group; is_denied(folder))
      row.fault = may_not_read(folder, where_.prefix.root());
    for (const Key& key : read_keys(group)) {
      if (is_denied(key.folder)) row.fault = may_not_read(key.folder, where_.prefix.root());
      for (const auto& [entry, damage] : key.entries) {
        const std::optional<Problem> misfit = entry.fault == RecordFault::none ? misfit_of(entry) : std::nullopt;
        if (entry.fault == RecordFault::too_new) {
          row.fault = unfit = Problem{"it was published by a newer opsbuild", "upgrade opsbuild"};
        } else if (!damage.empty()) {
          row.fault = entry.is_denied ? may_not_read(entry.folder / kEntryFile, where_.prefix.root())
                                      : Problem{damage, again(entry), Kind::truncated_library};
          if (!misfit) row.problem = row.fault;
        } else {
          row.current.push_back(entry);
          if (!misfit) row.fitting.push_back(entry);
        }
        if (!unfit) unfit = misfit;
      }
    }
    if (!row.current.empty()) row.tool = (row.fitting.empty() ? row.current : row.fitting).front().record.tool;
    row.has_tool = !row.tool.package.empty() && installed_checksum(row.tool).has_value();
    row.is_incidental = !row.current.empty() &&
                        std::ranges::all_of(row.current, [](const Entry& entry) { return entry.record.is_incidental; });
    if (!row.problem && row.fitting.empty() && !unfit) row.problem = row.fault;
    row.status = row.problem            ? Status::damaged
                 : !row.fitting.empty() ? Status::ready
                 : unfit                ? Status::mismatch
                                        : Status::missing;
    if (row.status == Status::mismatch) row.problem = unfit;
    if (row.status == Status::missing) row.problem = Problem{"it has not been recorded", again({})};
    return row;
  }

 private:
  struct Key {
    fs::path folder;
    std::vector<std::pair<Entry, std::string>> entries = {};  // the current ones, each with its damage
  };

  std::vector<Key> read_keys(const std::string& group) const {
    std::vector<Key> keys;
    for (const fs::path& folder : entry_keys(where_.prefix, group)) keys.push_back({folder});
    for_each_in_parallel(keys, platform_.resources.cores, [](Key& key) {
      for (const Entry& entry : sort_out(read_entries(key.folder)).current)
        key.entries.emplace_back(entry, entry.damage());
    });
    return keys;
  }

  // The entry's command, as the part that takes options and the job that follows those.
  std::pair<std::string, std::string> command_of(const Entry& entry) const {
    const std::string command = entry.record.command.empty() ? "opsbuild run -- COMMAND" : entry.record.command;
    const size_t job = std::min(command.find(" -- "), command.size());
    return {command.substr(0, job) + where_.options, command.substr(job)};
  }

  std::string again(const Entry& entry) const {
    const auto [options, job] = command_of(entry);
    return fmt::format("record it again with `{}{}`", options, job);
  }

  std::optional<Problem> misfit_of(const Entry& entry) {
    const ToolRelease& tool = entry.record.tool;
    if (const std::optional<std::string> installed = installed_checksum(tool); installed != tool.checksum) {
      return Problem{fmt::format("it was recorded with {} {}, and this Python has {}", tool.package, tool.release,
                                 installed ? "another release" : "none"),
                     installed ? again(entry) : "install " + tool.package};
    }
    const auto [options, job] = command_of(entry);
    if (std::optional<Problem> problem = misfit(entry.record.needs, host_, options)) {
      if (const size_t command = problem->fix.find("`" + options); command != std::string::npos)
        problem->fix.insert(problem->fix.find('`', command + 1 + options.size()), job);
      return problem;
    }
    if (!is_noexec_ || entry.libraries().empty()) return std::nullopt;
    return noexec_problem(where_.prefix.root());
  }

  // Empty if the tool is not installed.
  std::optional<std::string> installed_checksum(const ToolRelease& tool) {
    const auto [known, is_new] = installed_.try_emplace(tool.file);
    for (const fs::path& folder : is_new ? platform_.python.search_path : Paths()) {
      if (!is_file(folder / tool.package / "__init__.py")) continue;
      const std::optional<Checksum> checksum = checksum_file(folder / tool.file);
      return known->second = checksum ? checksum->text() : "";
    }
    return known->second;
  }

  const NamedPrefix& where_;
  const Platform& platform_;
  const Host& host_;
  bool is_noexec_;
  std::map<std::string, std::optional<std::string>> installed_;
};

}  // namespace

Strings GroupRow::gpu_archs() const {
  Strings archs;
  for (const Entry& entry : fitting) {
    for (const std::string& arch : entry.record.needs.gpu_archs) append_new(archs, arch);
  }
  std::ranges::sort(archs, {}, [](const std::string& arch) { return std::pair(parse_arch(arch)->number, arch); });
  return archs;
}

std::vector<GroupRow> judge_groups(const Strings& groups, const NamedPrefix& where, const Platform& platform,
                                   const Host& host) {
  std::vector<GroupRow> rows;
  if (groups.empty()) return rows;
  GroupJudge judge(where, platform, host);
  for (const std::string& group : groups) rows.push_back(judge.row(group));
  return rows;
}

Strings with_tools_expanded(const Strings& names, const Strings& groups, const Strings& ops) {
  Strings expanded;
  for (const std::string& name : names) {
    const size_t before = expanded.size();
    for (const std::string& group : has_item(ops, name) ? Strings() : groups) {
      if (group.starts_with(name + ".")) expanded.push_back(group);
    }
    if (expanded.size() == before) expanded.push_back(name);
  }
  return expanded;
}

}  // namespace opsbuild
