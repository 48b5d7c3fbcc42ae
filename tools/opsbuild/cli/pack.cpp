#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/report_output.hpp"
#include "pipeline/packing.hpp"
#include "support/console.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// Those of the project that --from names, or of the only one.
Strings kernel_ops(const Strings& all, const Options& options, const NamedPrefix& where) {
  std::map<std::string, Strings> by_project;
  for (const std::string& op : all) {
    if (op.starts_with(kKernelOps)) by_project[op.substr(0, op.rfind('_')).substr(kKernelOps.size())].push_back(op);
  }
  const std::string wanted = options.from.empty() ? "" : chosen_kernel_project(options).python_name();
  if (by_project.contains(wanted)) return by_project[wanted];
  if (wanted.empty() && by_project.size() == 1) return by_project.begin()->second;
  if (!wanted.empty() || by_project.empty()) {
    throw Error({fmt::format("the prefix {} has no build of {}", where.prefix.root().string(),
                             wanted.empty() ? "a kernel-builder project" : wanted),
                 fmt::format("run `opsbuild build --from {}{}`",
                             wanted.empty() ? "build.toml" : shell_quote(options.from), where.options)});
  }
  throw usage_error(fmt::format("the prefix has {} kernel-builder projects, and a folder holds one", by_project.size()),
                    "name its build.toml with --from");
}

void pack_kernels(const PackedRecords& records, const Options& options, const NamedPrefix& where,
                  const Python& python) {
  const fs::path folder = user_path(options.output);
  const Json result = write_kernels(records, folder, where.prefix, python);
  for (const Json& warning : result.at("warnings")) print_warning({warning[0], warning[1]});
  for (const std::string& variant : result["variants"].get<Strings>())
    print_data((folder / "build" / variant).string() + "\n");
  print_note(fmt::format("load it with `kernels.get_local_kernel(Path({}))`", trim(to_text(folder.string()))));
}

}  // namespace

Exit run_pack(const Options& options) {
  const std::string format = lowercase(clean_value(options.format));
  if (!has_item(Strings{"", "wheel", "kernels"}, format)) {
    throw usage_error(fmt::format("there is no format `{}`", options.format), "use wheel or kernels");
  }
  if (format != "kernels" && !options.from.empty())
    throw usage_error("--from is only for --format kernels", "add that, or leave --from out");
  const Platform platform = probe_platform(options.torch);
  if (platform.python.problem) throw Error(*platform.python.problem);
  const NamedPrefix where = required_prefix(options, platform);
  required_ops(where);
  Listing listing = list_ops({}, where.prefix, platform);
  if (format == "kernels") listing.names = kernel_ops(listing.names, options, where);
  PackedRecords records;
  Strings substitutes;
  Strings packed;
  for (const Row& row : judge(listing, where, platform, host_of(platform, Driver()))) {
    if (row.status == Status::failed && row.last_failure->is_skip) {
      print_warning(row.problem->after(fmt::format("`{}` is left out, because it was skipped: ", row.name)));
      continue;
    }
    if (row.status == Status::failed) {
      throw Error({fmt::format("`{}` cannot be packed, because its build failed: {}", row.name, row.problem->cause),
                   fmt::format("{}; or, if no job needs it, run `opsbuild remove {}{}`", row.problem->fix, row.name,
                               where.options),
                   row.problem->kind});
    }
    records.merge(records_to_pack(row, where, platform));
    if (!row.substitute.empty()) substitutes.push_back(where.prefix.substitute_file(row.name));
    announce_leftovers(row);
    if (row.last_failure) {
      print_warning(row.last_failure->problem.after(
          fmt::format("`{}` is packed as it was before its last build, which failed: ", row.name)));
    } else if (row.record && row.record->skipped_checks) {
      print_warning({fmt::format("`{}` is packed, though it has not passed its checks", row.name),
                     "build it without --no-check"});
    }
    packed.push_back(row.name);
  }
  const std::vector<GroupRow> groups = judge_groups(format == "kernels" ? Strings() : entry_groups(where.prefix), where,
                                                    platform, host_of(platform, Driver()));
  Entries entries;
  for (const GroupRow& group : groups) {
    append(entries, entries_to_pack(group, where));
    if (!group.is_incidental) packed.push_back(group.name);
  }
  if (packed.empty()) throw Error({"no op in the prefix has a build", "mend the failures above, and build again"});
  if (format == "kernels") {
    pack_kernels(records, options, where, platform.python);
    return Exit::good;
  }

  const fs::path folder = user_path(options.output);
  const Json result = write_wheel(records, entries, substitutes, folder, where.prefix, platform.python);
  const std::string name = result["wheel"];
  print_data((folder / name).string() + "\n");
  print_note(fmt::format("packed {} in {:.1f} MB, for {}; install with `pip install --no-index {}`", name_list(packed),
                         static_cast<double>(fs::file_size(folder / name)) / 1e6, result.value("requires", ""),
                         shell_quote((folder / name).string())));
  return Exit::good;
}

}  // namespace opsbuild
