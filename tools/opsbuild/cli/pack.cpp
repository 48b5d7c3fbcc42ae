#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/report_output.hpp"
#include "machine/child_result.hpp"
#include "support/console.hpp"
#include "support/elf.hpp"
#include "support/installation.hpp"
#include "support/process.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// The op's records, by their files. Every variant goes in, also one that does not fit here: the wheel is for other
// machines.
std::map<std::string, Json> records_to_pack(const Row& row, const NamedPrefix& where, const Platform& platform) {
  const std::string again =
      fmt::format("build it again, or withdraw it with `opsbuild remove {}{}`", row.name, where.options);
  const OpRecords found = where.prefix.read_records(row.substitute.empty() ? row.name : row.substitute);
  if (found.records.empty() || !found.damaged.empty() || !found.too_new.empty() || found.unreadable ||
      row.stale_variant) {
    const Problem problem =
        row.stale_variant.value_or(row.problem.value_or(Problem{"one of its records cannot be read", again}));
    throw Error(problem.after(fmt::format("`{}` cannot be packed: ", row.name)));
  }
  std::map<std::string, Json> files;
  for (const Record& record : found.records) {
    if (const std::string damage = where.prefix.damage(record); !damage.empty()) {
      throw Error({fmt::format("`{}` cannot be packed: {}", row.name, damage), again, Kind::truncated_library});
    }
    if (record.needs.family == platform.cpu.family)
      files[where.prefix.record_file(record)] = parse_json(record_text(record));
  }
  if (!files.empty()) return files;
  throw Error({fmt::format("`{}` is built for {}, and the wheel holds this command, which is for {}", row.name,
                           found.records[0].needs.family, platform.cpu.family),
               "pack it on a machine of that family"});
}

// Runs one of _scripts/, with the order in `folder`. Returns its answer, which has `key` if it has succeeded.
Json run_packing_script(const char* script, const Json& order, const char* key, const fs::path& folder,
                        const Python& python) {
  write_file(folder / "order.json", stored_text(order));
  const Outcome outcome =
      run({{python.executable, own_file(fs::path("python/opsbuild/_scripts") / script), "order.json"}, folder, {}, 0});
  Json result = find_result(outcome.output).value_or(Json::object());
  if (result.contains(key)) return result;
  throw Error({result.value("cause", "writing the package failed: Python " + outcome.summary()),
               result.value("fix", fmt::format("check that {} has room", folder.parent_path().string()))});
}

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

void pack_kernels(const std::map<std::string, Json>& records, const Options& options, const NamedPrefix& where,
                  const Python& python) {
  const fs::path folder = user_path(options.output);
  const ScratchFolder drafts(folder);
  const Json order = {
      {"prefix", where.prefix.root().string()}, {"records", records}, {"folder", (folder / "build").string()}};
  const Json result = run_packing_script("pack_kernels.py", order, "variants", drafts.path(), python);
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
  std::map<std::string, Json> records;
  Strings substitutes;
  Strings packed;
  for (const Row& row : judge(listing, where, platform, host_of(platform, Driver()))) {
    if (row.status == Status::failed) {
      print_warning(row.problem->after(fmt::format("`{}` is left out, because its build failed: ", row.name)));
      continue;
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
  if (packed.empty()) throw Error({"no op in the prefix has a build", "mend the failures above, and build again"});
  if (format == "kernels") {
    pack_kernels(records, options, where, platform.python);
    return Exit::good;
  }

  const fs::path folder = user_path(options.output);
  const ScratchFolder drafts(folder);
  const Json order = {{"prefix", where.prefix.root().string()},
                      {"records", records},
                      {"substitutes", substitutes},
                      {"command", own_program().string()},
                      {"version", OPSBUILD_VERSION},
                      {"requires_python", OPSBUILD_REQUIRES_PYTHON},
                      {"glibc", highest_needed_version(read_elf(own_program(), Symbols::skip), "GLIBC_")}};
  const Json result = run_packing_script("pack.py", order, "wheel", drafts.path(), platform.python);
  const std::string name = result["wheel"];
  fs::rename(drafts.path() / name, folder / name);
  print_data((folder / name).string() + "\n");
  print_note(fmt::format("packed {} in {:.1f} MB, for {}; install with `pip install --no-index {}`", name_list(packed),
                         static_cast<double>(fs::file_size(folder / name)) / 1e6, result.value("requires", ""),
                         shell_quote((folder / name).string())));
  return Exit::good;
}

}  // namespace opsbuild
