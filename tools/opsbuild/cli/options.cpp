#include "cli/options.hpp"

#include <fmt/format.h>

#include "compile/cache_limit.hpp"
#include "packages/verdict.hpp"
#include "session/target.hpp"
#include "sources/deepspeed/source.hpp"
#include "sources/kernels/source.hpp"
#include "sources/manifest/reader.hpp"
#include "support/console.hpp"
#include "support/private_files.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

TargetRequest chosen_targets(const Options& options, const Platform& platform, Cuda cuda, Purpose purpose) {
  TargetRequest request;
  const bool has_option = !clean_value(options.arch).empty();
  std::string archs = clean_value(options.arch);
  if (!has_option && wants_cuda(platform.torch, cuda)) archs = variable("TORCH_CUDA_ARCH_LIST");
  try {
    if (!archs.empty() && lowercase(archs) != "native") {
      request.archs = parse_arch_list(archs, has_option ? "--arch" : "TORCH_CUDA_ARCH_LIST");
    }
    request.archs_are_named = has_option;
  } catch (const Error& error) {
    if (has_option || purpose != Purpose::report) throw;
    request.arch_problem = error.problem();  // to a report, the variable is a fact about the machine like any other
  }
  request.cpu = parse_cpu_level(options.cpu, platform.cpu.family);
  return request;
}

fs::path named_build_dir(const Options& options) {
  return options.build_dir.empty() ? users_cache() : user_path(options.build_dir);
}

Strings chosen_launcher(const std::string& text) {
  if (text.empty()) return {};
  Strings words = find_program(text).empty() ? shell_split(text).value_or(Strings{text}) : Strings{text};
  const fs::path program = find_program(words[0]);
  if (program.empty()) {
    throw usage_error(fmt::format("--launcher `{}` is not a program here", words[0]),
                      "install it, or leave the option out");
  }
  words[0] = program;
  return words;
}

enum class WheelsAre { offered, added_to };

std::unique_ptr<Session> open_session(const Options& options, const Platform& platform, Builds builds,
                                      const std::string& wheels = "", WheelsAre use = WheelsAre::offered) {
  if (platform.torch.problem) throw Error(*platform.torch.problem);
  // TORCH_CUDA_ARCH_LIST may be the project's own, or meant for CMake, so what cannot be used of it is passed over.
  Request request = chosen_request(options, FixedSource({}), platform, Purpose::report);
  request.ops.clear();
  request.targets.arch_problem.reset();
  request.targets.may_leave_out_archs = !request.targets.archs_are_named;
  request.build_dir = chosen_build_dir(options);
  return std::make_unique<Session>(
      SessionSetup{builds, request, chosen_build_options(options, request), chosen_prefix(options, platform),
                   !options.prefix.empty(), options.dry_run, wheels, use == WheelsAre::added_to, options.repair,
                   options.build_requirements},
      platform);
}

}  // namespace

const Prebuilder* chosen_prebuilder(const Options& options) {
  return options.from.empty() ? nullptr : find_prebuilder(lowercase(clean_value(options.from)));
}

KernelProject chosen_kernel_project(const Options& options) {
  fs::path file = user_path(options.from);
  if (is_file(file / "build.toml")) file /= "build.toml";
  const bool is_package =
      file.filename() == "setup.py" || file.filename() == "pyproject.toml" || is_file(file / "setup.py");
  if (!is_package && file.extension() == ".toml" && !options.substitute) return read_kernel_project(file);
  if (options.substitute) throw usage_error("--substitute is only for --from deepspeed", "leave it out");
  Strings taken = {"`deepspeed`"};
  for (const Prebuilder& tool : prebuilders()) taken.push_back("`" + tool.name + "`");
  throw usage_error(
      fmt::format("--from takes {} or a kernel-builder project's build.toml, and not `{}`", join(taken, ", "),
                  options.from),
      fmt::format("for any other package, put `opsbuild run --` before the command that builds it, as in "
                  "`opsbuild run -- pip install {}`",
                  shell_quote(is_package && !is_folder(file) ? file.parent_path().string() : options.from)));
}

Catalog chosen_manifest(const Options& options) {
  if (options.manifest.empty()) return read_bundled_manifest();
  Catalog catalog = read_manifest(user_path(options.manifest), VariableRule::always,
                                  [&] { return probe_platform(options.torch).python.search_path; });
  catalog.description = options.manifest;
  return catalog;
}

std::unique_ptr<Source> chosen_source(const Options& options) {
  if (lowercase(clean_value(options.from)) == "deepspeed") return std::make_unique<DeepSpeedSource>();
  if (chosen_prebuilder(options) != nullptr) return std::make_unique<FixedSource>(Catalog());
  if (!options.from.empty()) return std::make_unique<KernelSource>(chosen_kernel_project(options));
  return std::make_unique<FixedSource>(chosen_manifest(options));
}

Strings typed_names(const Options& options) {
  Strings names = split(join(options.ops, ","), ", ");
  if (names.empty() && !options.ops.empty()) throw usage_error("the op's name is empty", "name an op");
  return names;
}

Strings full_names(const Options& options, const Source& source) {
  Strings names = typed_names(options);
  for (std::string& name : names) name = source.full_name(name);
  return names;
}

std::string python_option(const Options& options) {
  return options.torch.python.empty() ? "" : " --python " + shell_quote(options.torch.python);
}

Host chosen_host(const Options& options, const Platform& platform) {
  const std::string arch = clean_value(options.arch);
  return host_with_gpus(platform,
                        arch.empty() || lowercase(arch) == "native" ? Archs() : parse_arch_list(arch, "--arch"));
}

NamedPrefix chosen_prefix(const Options& options, const Platform& platform) {
  const Paths searched = searched_prefixes(platform);
  const fs::path usual = searched.empty() ? fs::path() : searched.front();
  const fs::path root = options.prefix.empty() ? usual : user_path(options.prefix);
  if (root.empty() && !options.torch.libtorch.empty()) {
    throw usage_error("--torch needs --prefix, because there is no site-packages to hold the default one",
                      "add `--prefix DIR`");
  }
  // A colon further up may not be the user's choice, and `build` then says how to name the prefix.
  if (!options.prefix.empty() && has_text(root.filename().native(), ":")) {
    throw usage_error(
        fmt::format("--prefix `{}` has a colon, and in OPSBUILD_PREFIX a colon separates two prefixes", options.prefix),
        "choose a name with no colon; a prefix that exists can be renamed with `mv`, or named by a link",
        Kind::path_quoting);
  }
  std::string pasted;
  if (root != usual) pasted += " --prefix " + shell_quote(root.string());
  pasted += python_option(options);
  if (!options.torch.libtorch.empty()) pasted += " --torch " + shell_quote(options.torch.libtorch);
  return {Prefix(root), pasted};
}

NamedPrefix required_prefix(const Options& options, const Platform& platform) {
  NamedPrefix where = chosen_prefix(options, platform);
  if (where.prefix.root().empty()) throw Error(platform.python.problem.value_or(Problem{"no prefix", "add --prefix"}));
  return where;
}

Strings required_ops(const NamedPrefix& where) {
  if (const std::optional<Problem> problem = where.prefix.unreadable()) throw Error(*problem);
  Strings ops = where.prefix.ops();
  if (!ops.empty() || !entry_groups(where.prefix).empty()) return ops;
  throw Error({fmt::format("the prefix {} holds no ops", where.prefix.root().string()),
               fmt::format("build them with `opsbuild build{}`", where.options)});
}

Request chosen_request(const Options& options, const Source& source, const Platform& platform, Purpose purpose) {
  const Cuda cuda = options.no_cuda ? Cuda::left_out : Cuda::if_torch_has_it;
  return {.purpose = purpose,
          .ops = full_names(options, source),
          .substitutes = options.substitute ? Substitutes::where_one_fits : Substitutes::none,
          .cuda = cuda,
          .cuda_home = options.cuda_home,
          .targets = chosen_targets(options, platform, cuda, purpose),
          .launcher = chosen_launcher(clean_value(options.launcher)),
          .build_dir = named_build_dir(options),
          .diagnose = options.diagnose(),
          .extras = {options.debug, options.kernel_usage}};
}

void require_command(const Options& options, const std::string& example) {
  if (!find_program(options.command[0]).empty()) return;
  throw usage_error(fmt::format("`{}` is not a program here", options.command[0]),
                    fmt::format("put the command after `--`, as in `{}`", example));
}

std::unique_ptr<Session> chosen_session(const Options& options, Builds builds) {
  const std::string wheels = options.wheels.empty() ? variable("OPSBUILD_WHEELS") : clean_value(options.wheels);
  return open_session(options, platform_of_command(options.command, options.torch), builds,
                      builds == Builds::taken_over ? wheels : "");
}

std::unique_ptr<Session> chosen_session(const Options& options, const Platform& platform, const fs::path& wheels) {
  return open_session(options, platform, Builds::taken_over, wheels, WheelsAre::added_to);
}

std::unique_ptr<Session> chosen_session(const Options& options, const Platform& platform, const Prebuilder& tool) {
  Options used = options;
  if (!tool.needs_toolkit) {
    used.no_cuda = true;
    used.arch.clear();
  }
  return open_session(used, platform, Builds::taken_over);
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

void start_hashing_tools(const Options& options) {
  hash_tools_ahead(named_build_dir(options) / "probes",
                   options.no_cuda ? Strings{"compiler"} : Strings{"compiler", "toolkit"});
}

fs::path chosen_build_dir(const Options& options) {
  if (options.build_dir.empty()) return default_build_dir();
  prepare_build_dir(user_path(options.build_dir));
  return user_path(options.build_dir);
}

BuildOptions chosen_build_options(const Options& options, const Request& request) {
  cache_limit_bytes();  // a bad value is refused before anything is compiled
  return {.build_dir = request.build_dir,
          .jobs = chosen_jobs(options),
          .verbose = options.verbose,
          .headers = options.full_headers ? Headers::full : Headers::lean,
          .checks = options.no_check ? Checks::skip : Checks::run,
          .diagnose = options.diagnose(),
          .is_forced = options.force,
          .wants_kernel_usage = options.kernel_usage,
          .project_commands = options.compile_commands ? ProjectCommands::create : ProjectCommands::refresh};
}

}  // namespace opsbuild
