#include "cli/options.hpp"

#include <fmt/format.h>

#include <set>

#include "manifest/reader.hpp"
#include "plan/commands.hpp"
#include "support/console.hpp"
#include "support/quoting.hpp"

namespace opsbuild {

Manifest chosen_manifest(const Options& options) {
  if (!options.from.empty()) return {};
  if (options.manifest.empty()) return read_bundled_manifest();
  Manifest manifest = read_manifest(user_path(options.manifest));
  for (Op& op : manifest.ops) op.named_manifest = true;
  return manifest;
}

Paths searched_prefixes(const Machine& machine) {
  Paths prefixes = variable_paths("OPSBUILD_PREFIX");
  if (!machine.python.site_packages.empty()) prefixes.push_back(machine.python.site_packages / "opsbuild_prefix");
  const fs::path packed = machine.python.loader.parent_path() / "opsbuild_prefix";
  if (packed.is_absolute() && is_folder(packed)) append_new(prefixes, packed);
  return prefixes;
}

Site chosen_site(const Options& options, const Machine& machine) {
  const Paths searched = searched_prefixes(machine);
  const fs::path usual = searched.empty() ? fs::path() : searched.front();
  const fs::path root = options.prefix.empty() ? usual : user_path(options.prefix);
  if (root.empty() && !options.target.torch_dir.empty()) {
    throw usage_error("--torch needs --prefix, because there is no site-packages to hold the default one",
                      "add `--prefix DIR`");
  }
  // A colon further up may not be the user's choice, and `build` then says how to name the prefix.
  if (!options.prefix.empty() && has_text(root.filename().native(), ":")) {
    throw usage_error(
        fmt::format("--prefix `{}` has a colon, and in OPSBUILD_PREFIX a colon separates two prefixes", options.prefix),
        "choose a name with no colon; a prefix that exists can be renamed with `mv`, or named by a link");
  }
  std::string pasted;
  if (root != usual) pasted += " --prefix " + shell_quote(root.string());
  if (!options.target.python.empty()) pasted += " --python " + shell_quote(options.target.python);
  if (!options.target.torch_dir.empty()) pasted += " --torch " + shell_quote(options.target.torch_dir);
  return {Prefix(root), pasted};
}

Site required_site(const Options& options, const Machine& machine) {
  Site site = chosen_site(options, machine);
  if (site.prefix.root().empty()) throw Error(machine.python.problem.value_or(Problem{"no prefix", "add --prefix"}));
  return site;
}

Strings required_ops(const Site& site) {
  if (const std::optional<Problem> problem = site.prefix.unreadable()) throw Error(*problem);
  Strings ops = site.prefix.ops();
  if (!ops.empty()) return ops;
  throw Error({fmt::format("the prefix {} holds no ops", site.prefix.root().string()),
               fmt::format("build them with `opsbuild build{}`", site.options)});
}

PlanOptions chosen_plan_options(const Options& options, const Machine& machine) {
  PlanOptions chosen;
  const bool has_option = !clean_value(options.arch).empty();
  const std::string archs = has_option            ? clean_value(options.arch)
                            : machine.cuda_wanted ? variable("TORCH_CUDA_ARCH_LIST")
                                                  : "";
  if (!archs.empty() && lowercase(archs) != "native") {
    chosen.archs = parse_arch_list(archs, has_option ? "--arch" : "TORCH_CUDA_ARCH_LIST");
  }
  chosen.cpu = parse_cpu_level(options.cpu, machine.cpu.family);
  const std::string launcher = clean_value(options.launcher);
  if (launcher.empty()) return chosen;
  chosen.launcher =
      find_program(launcher).empty() ? shell_split(launcher).value_or(Strings{launcher}) : Strings{launcher};
  const fs::path program = find_program(chosen.launcher[0]);
  if (program.empty()) {
    throw usage_error(fmt::format("--launcher `{}` is not a program here", chosen.launcher[0]),
                      "install it, or leave the option out");
  }
  chosen.launcher[0] = program;
  return chosen;
}

int chosen_jobs(const Options& options) {
  const std::string text = options.jobs.empty() ? variable("MAX_JOBS") : clean_value(options.jobs);
  if (search("^0*[1-9][0-9]{0,4}$", text) && !has_text(text, "\n")) return std::stoi(text);
  if (!options.jobs.empty()) {
    throw usage_error(fmt::format("--jobs is `{}`, which is not a number of jobs", text),
                      "give a whole number from 1 up, or leave it out");
  }
  // torch goes on with any value, so a machine may have one set.
  if (!has_item(Strings{"", "0", "auto"}, lowercase(text))) {
    print_warning({fmt::format("MAX_JOBS is `{}`, which is not a number of jobs, so it is ignored", text),
                   "set it to a whole number, or unset it"});
  }
  return 0;
}

Strings named_ops(const Options& options, const Strings& known, const std::string& where) {
  const std::set<std::string> valid(known.begin(), known.end());
  std::set<std::string> seen;
  Strings names;
  for (const std::string& argument : options.ops) {
    for (const std::string& name : split(argument, ", ")) {
      if (!valid.contains(name)) {
        throw usage_error(fmt::format("there is no op `{}` in {}", name, where),
                          known.empty() ? "it holds none" : fmt::format("did you mean `{}`?", nearest(name, known)));
      }
      if (seen.insert(name).second) names.push_back(name);
    }
  }
  if (names.empty() && !options.ops.empty()) throw usage_error("the op's name is empty", "name an op");
  return names;
}

}  // namespace opsbuild
