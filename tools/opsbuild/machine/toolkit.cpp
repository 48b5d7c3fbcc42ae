#include "machine/toolkit.hpp"

#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "machine/compiler.hpp"
#include "machine/toolkit_search.hpp"
#include "support/glob.hpp"
#include "support/hash.hpp"
#include "support/plain_paths.hpp"
#include "support/quoting.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

// <cmath> and std::function are where system headers outrun nvcc; cuda_fp16.h needs CCCL, a package of its own.
constexpr const char* kKernelProbe = R"(#include <cmath>
#if __has_include(<bits/std_function.h>)
#include <bits/std_function.h>
#else
#include <functional>
#endif
#include <cuda_fp16.h>
__global__ void probe(float* x) { x[threadIdx.x] = sqrtf(x[0]); }
)";

constexpr const char* kToolkitPrograms[] = {"bin/ptxas", "bin/cudafe++", "bin/fatbinary", "nvvm/bin/cicc"};

void read_abilities(Toolkit& toolkit, const fs::path& scratch) {
  Archs archs;
  // --help is the only list that has the `a` and `f` forms.
  for (const char* option : {"--list-gpu-arch", "--help"}) {
    const std::string output = run(compiler_command({toolkit.nvcc, option}, scratch)).output;
    toolkit.takes_seed |= has_text(output, "--frandom-seed");
    for (const std::string& word : split(output, " \n\t,'.")) {
      std::optional<Arch> arch = word.starts_with("compute_") ? parse_arch(word) : std::nullopt;
      if (!arch) continue;
      const bool is_form = !arch->suffix.empty() && has_item(archs, Arch{arch->number, ""});
      if (is_form || std::string_view(option) != "--help") archs.push_back({arch->number, arch->suffix});
    }
  }
  toolkit.archs = normalized(archs);
}

std::string toolkit_identity(const Toolkit& toolkit, const Compiler& compiler) {
  Strings words = {toolkit.version, hash_tool(toolkit.nvcc), compiler.identity, hash_tool(toolkit.host_compiler)};
  words.push_back(hash_file(toolkit.home / "bin/nvcc.profile"));
  for (const char* part : kToolkitPrograms) words.push_back(hash_tool(toolkit.home / part));
  for (const char* name : {"NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"}) words.push_back(variable(name));
  return hash_words(words);
}

std::string part_versions(const Toolkit& toolkit, const fs::path& scratch) {
  Strings parts = {"nvcc is " + toolkit.version};
  const std::string banner = run(compiler_command({toolkit.home / "bin/ptxas", "--version"}, scratch)).output;
  if (const auto ptxas = search("release ([0-9]+\\.[0-9]+)", banner)) parts.push_back("ptxas is " + (*ptxas)[1]);
  for (const fs::path& folder : toolkit.include_dirs) {
    const std::string header = try_read_file(folder / "cuda_runtime_api.h").value_or("");
    if (const auto number = search("^#define CUDART_VERSION +([0-9]{4,5})", header)) {
      const int version = std::stoi((*number)[1]);
      parts.push_back(fmt::format("the headers are {}.{}", version / 1000, version % 1000 / 10));
    }
  }
  return join_prose(parts);
}

// nvcc reads NVCC_CCBIN, which may be a folder, and torch passes it CC, which may be a command.
Paths named_host_compilers() {
  Paths hosts;
  for (const char* name : {"NVCC_CCBIN", "CC"}) {
    const std::string value = variable(name);
    if (value.empty()) continue;
    fs::path host = find_program(is_folder(value) && has_text(value, "/") ? value + "/gcc" : value);
    for (const std::string& word : host.empty() ? split(value, " ") : Strings()) {
      if (word.starts_with('-')) break;
      host = find_program(word);
    }
    if (!host.empty()) hosts.push_back(host);
  }
  return hosts;
}

void add_folders_from_variables(Toolkit& toolkit) {
  const auto add = [](Paths& folders, const std::string& root, const char* inner) {
    const fs::path folder = user_path(root + inner);
    if (!root.empty() && is_folder(folder) && resolved(folder) != "/usr/include") append_new(folders, folder);
  };
  const std::string cudnn = variable("CUDNN_HOME").empty() ? variable("CUDNN_PATH") : variable("CUDNN_HOME");
  add(toolkit.extra_include_dirs, variable("CUDA_INC_PATH"), "/");
  add(toolkit.extra_include_dirs, cudnn, "/include");
  for (const char* inner : {"/lib64", "/lib"}) add(toolkit.extra_library_dirs, cudnn, inner);
}

// How to get a toolkit that fits torch.
std::string toolkit_advice(const Platform& platform) {
  const std::string& version = platform.torch.cuda;
  if (version.empty()) return "install the CUDA toolkit of torch's CUDA version";
  const bool has_wheels = !older(version, "13") && !platform.python.executable.empty();
  return fmt::format("install CUDA {} with `{}`, name a toolkit with --cuda-home, or pass --no-cuda", version,
                     has_wheels ? toolkit_install_command("nvcc,crt,nvvm,cccl,cudart", version)
                                : fmt::format("conda install -c conda-forge cuda-nvcc={}", version));
}

// Finds out whether a toolkit works, by compiling a small kernel with it.
//
// It takes a toolkit that `describe_toolkit` has filled in, and tries host compilers in turn: those that NVCC_CCBIN and
// CC name, then the chosen C++ compiler, then, if nvcc refuses that and CXX is unset, every other one that is
// installed. One object can test any number of toolkits. probe.cu must already be in `scratch`.
class ToolkitTest {
 public:
  ToolkitTest(const ToolkitRequest& request, const Platform& platform, const Compiler& compiler,
              const fs::path& scratch)
      : request_(request), platform_(platform), compiler_(compiler), scratch_(scratch) {}

  // Sets the toolkit's problem, or the host compiler that it works with.
  void complete(Toolkit& toolkit) const {
    if (toolkit.problem) return;
    if (compiler_.problem) {
      toolkit.problem = compiler_.problem;
      return;
    }
    add_folders_from_variables(toolkit);
    if (request_.test == KernelTest::none) return;
    read_abilities(toolkit, scratch_);
    Paths hosts = named_host_compilers();
    const fs::path usual = request_.keeps_nvccs_host ? find_program("g++") : "";
    if (!usual.empty() && resolved(usual) != resolved(compiler_.path)) append_new(hosts, usual);
    append_new(hosts, compiler_.path);
    for (const fs::path& host : hosts) {
      toolkit.host_compiler = host;
      toolkit.problem = compile(toolkit);
      if (!toolkit.problem) break;
    }
    const bool host_at_fault = toolkit.problem && (toolkit.problem->kind == Kind::nvcc_host_too_new ||
                                                   toolkit.problem->kind == Kind::nvcc_header_clash);
    if (host_at_fault && variable("CXX").empty()) try_other_hosts(toolkit);
    if (!toolkit.problem && toolkit.cudart.empty()) {
      toolkit.problem = {fmt::format("the CUDA toolkit in {} has no libcudart.so.{}", toolkit.home.string(),
                                     Version(toolkit.version).first()),
                         "install its runtime (conda: cuda-cudart-dev; pip: nvidia-cuda-runtime)", Kind::cuda_layout};
    }
  }

 private:
  void try_other_hosts(Toolkit& toolkit) const {
    Paths hosts = installed_compilers(platform_.python);
    append(hosts, glob(toolkit.home, "bin/*-conda-linux-gnu-c++"));
    for (const fs::path& host : hosts) {
      Toolkit other = toolkit;
      other.host_compiler = host;
      if (host == compiler_.path || compile(other)) continue;
      toolkit = other;
      toolkit.problem.reset();
      return;
    }
  }

  std::optional<Problem> compile(Toolkit& toolkit) const {
    toolkit.failed_test.reset();
    toolkit.identity = toolkit_identity(toolkit, compiler_);
    PlainPaths paths;
    Strings argv = {paths.of(toolkit.nvcc), "-ccbin", paths.of(toolkit.host_compiler),
                    fmt::format("-std=c++{}", platform_.torch.standard()),
                    request_.test == KernelTest::to_object ? "-c" : "-cubin"};
    if (!toolkit.archs.empty()) argv.push_back(fmt::format("-arch=sm_{}", toolkit.archs.front().number));
    append(argv, {"probe.cu", "-o", "probe.out"});
    if (request_.proofs.is_writable)
      append(argv, {"-MD", "-MF", "probe.d"});  // for a cubin, one more preprocessor pass

    const auto key_of = [&](KernelTest test) {
      return Strings{toolkit.identity, toolkit.nvcc, toolkit.host_compiler, argv[3],
                     test == KernelTest::to_object ? "object" : "cubin"};
    };
    if (recall_proof(request_.proofs, key_of(KernelTest::to_object)) ||
        (request_.test == KernelTest::to_cubin && recall_proof(request_.proofs, key_of(KernelTest::to_cubin)))) {
      return std::nullopt;
    }

    paths.create_in(scratch_);
    fs::remove(scratch_ / "probe.out");
    const Outcome outcome = run(compiler_command(argv, scratch_));
    if (!outcome.ok() || !is_file(scratch_ / "probe.out")) return explain(toolkit, argv, outcome, paths);
    if (request_.proofs.is_writable)
      keep_proof(request_.proofs, key_of(request_.test), "", basis_of(toolkit, paths), "toolkit");
    return std::nullopt;
  }

  ProofBasis basis_of(const Toolkit& toolkit, const PlainPaths& paths) const {
    ProofBasis basis{
        {toolkit.nvcc, toolkit.host_compiler}, {toolkit.home / "nvvm/libdevice/libdevice.10.bc"}, toolkit.include_dirs};
    for (const char* part : kToolkitPrograms) {
      if (is_program(toolkit.home / part)) basis.programs.push_back(toolkit.home / part);
    }
    for (const std::string& header : parse_depfile(try_read_file(scratch_ / "probe.d").value_or(""))) {
      if (header != "probe.cu") basis.files.emplace_back(paths.restore(header));
    }
    return basis;
  }

  Problem explain(Toolkit& toolkit, const Strings& argv, const Outcome& outcome, const PlainPaths& paths) const {
    if (outcome.timed_out_after_s > 0) {
      return {fmt::format("{} cannot compile a small kernel: {}", toolkit.nvcc.string(), outcome.ending()),
              "if the machine is only slow or busy, raise OPSBUILD_PROBE_TIMEOUT; else " + toolkit_advice(platform_)};
    }
    Facts facts = toolchain_facts(platform_, compiler_, toolkit, scratch_);
    facts["cuda_parts"] = part_versions(toolkit, scratch_);
    FailedWork work{.output = paths.restore(outcome.output) + "\n" + outcome.ending(),
                    .compiles = {argv},
                    .links = paths,
                    .files = {{"probe.cu", kKernelProbe}}};
    work.error = fmt::format("{} cannot compile a small kernel: {}", toolkit.nvcc.string(), first_error(work.output));
    work.guess = diagnose_output(work.output, facts).value_or(Guess{{"", toolkit_advice(platform_)}});
    toolkit.failed_test = std::make_shared<FailedWork>(work);
    return untried_problem(work);
  }

  const ToolkitRequest& request_;
  const Platform& platform_;
  const Compiler& compiler_;
  const fs::path& scratch_;
};

// What was named in place of a toolkit's folder.
std::string what_it_is(const std::string& named) {
  const fs::path path = user_path(named);
  if (!is_taken(path))
    return has_text(named, ":") ? ": it must be one folder, and not a list with colons" : ": there is no such folder";
  if (is_program(path / "nvcc") || path.filename() == "nvcc") return ": it must be the folder above bin";
  return glob(path, "lib*/libcudart.so*").empty() ? "" : ": it has only CUDA's runtime";
}

Problem wrong_major(const Toolkit& toolkit, const std::string& who, const Platform& platform) {
  return {fmt::format("{} is CUDA {}, but torch {} was built with CUDA {}", who, toolkit.version,
                      platform.torch.version, platform.torch.cuda),
          toolkit_advice(platform), Kind::cuda_major_mismatch};
}

Toolkit best_installed(const ToolkitTest& test, const Platform& platform, const Compiler& compiler,
                       const fs::path& scratch) {
  std::vector<Toolkit> found;
  for (const fs::path& nvcc : installed_nvccs(platform.python)) {
    const Toolkit toolkit = describe_toolkit(nvcc, platform, compiler, scratch);
    const auto same = [&](const Toolkit& other) { return !other.problem && other.home == toolkit.home; };
    if (std::ranges::none_of(found, same)) found.push_back(toolkit);
  }
  // With no torch to fit, as in a report on a broken machine, the first one is shown.
  const std::string wanted = platform.torch.cuda.empty() && !found.empty() ? found[0].version : platform.torch.cuda;
  std::vector<Toolkit> ranked = rank_toolkits(found, wanted);
  for (Toolkit& toolkit : ranked) {
    test.complete(toolkit);
    if (!toolkit.problem) return toolkit;
  }
  if (!ranked.empty()) return ranked.front();
  Toolkit closest = found.empty() ? Toolkit() : found.front();
  if (found.empty()) {
    closest.problem = {"no CUDA toolkit was found: torch brings the CUDA runtime, but not the compiler, nvcc",
                       toolkit_advice(platform), Kind::cuda_missing};
  } else if (!closest.problem) {
    closest.problem = wrong_major(closest, "the toolkit found, " + closest.home.string() + ",", platform);
  }
  return closest;
}

}  // namespace

Toolkit probe_toolkit(const ToolkitRequest& request, const Platform& platform, const Compiler& compiler,
                      const fs::path& scratch) {
  write_file(scratch / "probe.cu", kKernelProbe);
  const ToolkitTest test(request, platform, compiler, scratch);
  const std::string named = request.home.empty() ? variable("CUDA_HOME") : request.home;
  if (named.empty()) return best_installed(test, platform, compiler, scratch);

  const fs::path home = user_path(named);
  const std::string who =
      (request.home.empty() ? "CUDA_HOME=" : "--cuda-home ") + (has_text(named, ":") ? named : home.string());
  Toolkit toolkit;
  if (is_program(home / "bin/nvcc")) {
    toolkit = describe_toolkit(home / "bin/nvcc", platform, compiler, scratch);
  } else {
    toolkit.problem = {who + " has no bin/nvcc" + what_it_is(named), toolkit_advice(platform), Kind::cuda_missing};
  }
  const bool fits =
      platform.torch.cuda.empty() || Version(toolkit.version).first() == Version(platform.torch.cuda).first();
  if (!toolkit.problem && !fits) toolkit.problem = wrong_major(toolkit, who, platform);
  test.complete(toolkit);
  if (!toolkit.problem || compiler.problem) return toolkit;

  const Toolkit other = best_installed(test, platform, compiler, scratch);
  if (!other.problem) {
    const std::string use =
        fmt::format("CUDA {} here fits: use it with `--cuda-home {}`", other.version, shell_quote(other.home.string()));
    const bool repairable = fits && !toolkit.version.empty();
    toolkit.problem->fix = repairable ? toolkit.problem->fix + ". Or, " + use : use;
    toolkit.problem->is_tried = true;
    toolkit.other_fix = use;
  }
  return toolkit;
}

}  // namespace opsbuild
