#include "plan/plan.hpp"

#include "compile/memory.hpp"
#include "machine/toolkit_search.hpp"
#include "pipeline/skips.hpp"
#include "plan/targets.hpp"
#include "support/quoting.hpp"
#include "testing.hpp"

namespace opsbuild {
namespace {

Op op_with_cuda(const std::string& name = "demo") {
  Op op;
  op.name = op.module = name;
  op.version = "1.2.3";
  op.min_torch = "2.10";
  op.settings.sources = {"/src/a.cpp"};
  op.cuda = Settings();
  op.cuda->sources = {"/src/k.cu"};
  op.cuda->defines = {"USE_CUDA"};
  return op;
}

OpPlan planned(const Op& op, const Machine& machine = usual_machine(), const TargetRequest& request = {},
               const Strings& launcher = {}) {
  Libraries libraries;
  libraries.linked[{"-laio"}] = {"/lib/libaio.so"};
  return make_plan({op}, {machine, choose_targets(request, machine), libraries, launcher}).ops.at(0);
}

std::string cxx_line(const OpPlan& plan) {
  return shell_join(plan.compiles.at(0).argv);
}

}  // namespace

TEST_CASE("each ABI gets its own defines, headers and libraries") {
  Op op = op_with_cuda();
  op.min_torch = "2.11";
  CHECK_HAS(cxx_line(planned(op)), "-DTORCH_TARGET_VERSION=0x020b000000000000");
  CHECK_FALSE(has_text(cxx_line(planned(op)), "/env/include"));
  CHECK(has_item(planned(op).link, "-Wl,-soname,libopsbuild_demo.so.1"));
  op.abi = Abi::python;
  CHECK_FALSE(has_text(cxx_line(planned(op)), "TORCH_TARGET_VERSION"));
  CHECK_HAS(cxx_line(planned(op)), "-DTORCH_EXTENSION_NAME=demo");
  CHECK_HAS(cxx_line(planned(op)), "-isystem /env/include");
  CHECK(has_item(planned(op).link, "-ltorch_python"));
}

TEST_CASE("an old torch gets its own standard and string ABI, and the fallback") {
  Machine machine = usual_machine();
  machine.torch.version = "2.1.2";
  machine.torch.cxx11_abi = false;
  Op op = op_with_cuda();
  CHECK_HAS(planned(op, machine).skip.value().cause, "torch 2.10 or later");
  op.fallback_abi = Abi::torch;
  CHECK(planned(op, machine).abi == Abi::torch);
  CHECK_HAS(cxx_line(planned(op, machine)), "-std=c++17");
  CHECK_HAS(cxx_line(planned(op, machine)), "-D_GLIBCXX_USE_CXX11_ABI=0");
  CHECK(planned(op).abi == Abi::stable);
}

TEST_CASE("the CUDA backend is added, skipped or left out") {
  Machine machine = usual_machine();
  CHECK(arch_texts(planned(op_with_cuda()).archs) == Strings{"8.0", "9.0+PTX"});
  CHECK_HAS(cxx_line(planned(op_with_cuda())), "-DUSE_CUDA");

  machine.toolkit.problem = {"no nvcc", "install it"};
  const OpPlan skipped = planned(op_with_cuda(), machine);
  CHECK((skipped.cuda_skip && skipped.loses_cuda && !skipped.skip && skipped.compiles.size() == 1));
  CHECK_FALSE(has_text(cxx_line(skipped), "USE_CUDA"));

  machine.cuda_wanted = false;
  const OpPlan left_out = planned(op_with_cuda(), machine);
  CHECK((!left_out.cuda_skip && !left_out.loses_cuda && left_out.archs.empty()));
}

TEST_CASE("the CPU level gives way to CXXFLAGS, and they to --cpu") {
  Machine machine = usual_machine();
  Op op = op_with_cuda();
  CHECK(planned(op).cpu_flags == Strings{"-march=x86-64-v3"});
  machine.compiler.cxx_flags = {"-march=nocona"};
  CHECK(planned(op, machine).cpu_flags.back() == "-march=nocona");
  CHECK(planned(op, machine, {.cpu = "native"}).cpu_flags.back() == "-march=native");
  machine.compiler.version = "9.4.0";
  CHECK(has_item(planned(op, machine).cpu_flags, "-mavx2"));
  op.runtime_dispatch = true;
  op.cuda->nvcc_flags = {"-m64", "-Xcompiler", "-O3,-mf16c", "-Xcompiler=-mfma"};
  CHECK(planned(op).cpu_flags == Strings{"-mf16c", "-mfma"});
}

TEST_CASE("the recipe follows flags, compilers and torch, but not the launcher") {
  const Op op = op_with_cuda();
  const std::string usual = planned(op).recipe;
  CHECK(planned(op, usual_machine(), {}, {"ccache"}).recipe == usual);
  CHECK(planned(op, usual_machine(), {.archs = parse_arch_list("8.0", "")}).recipe != usual);
  for (int part = 0; part < 3; ++part) {
    Machine other = usual_machine();
    (part == 0 ? other.compiler.identity : part == 1 ? other.toolkit.identity : other.torch.build_id) = "new";
    CHECK(planned(op, other).recipe != usual);
  }
}

TEST_CASE("ops that compile a source alike share its object") {
  Op first = op_with_cuda("first");
  Op second = op_with_cuda("second");
  CHECK(planned(first).compiles[0].object != planned(second).compiles[0].object);
  first.settings.defines = second.settings.defines = {"TORCH_EXTENSION_NAME=shared"};
  CHECK(planned(first).compiles[0].object == planned(second).compiles[0].object);
}

TEST_CASE("a source's obstacle skips its op, and a placeholder does not even apply") {
  Op op = op_with_cuda();
  op.obstacle = {"it lacks a package", "install that"};
  CHECK((planned(op).skip == op.obstacle && planned(op).applies && planned(op).compiles.empty()));
  op.is_placeholder = true;
  CHECK((planned(op).skip == op.obstacle && !planned(op).applies));
}

TEST_CASE("the skip of an optional op fails a build only if it was named, or under --strict") {
  Op op = op_with_cuda();
  op.settings.libraries = {"absent"};
  op.origin.defined_by = DefinedBy::package;
  const auto skip = [&](const Strings& named, Strictness strictness) {
    Plan plan;
    plan.ops = {planned(op), planned(op_with_cuda("other"))};
    return find_skips(plan, {.ops = named}, strictness).at(0);
  };
  CHECK(skip({}, Strictness::usual).fails);
  op.is_optional = true;
  CHECK_FALSE(skip({}, Strictness::usual).fails);
  CHECK((skip({"demo"}, Strictness::usual).fails && skip({}, Strictness::strict).fails));
  CHECK(skip({}, Strictness::usual).problem.kind == Kind::dev_package_missing);
  CHECK_HAS(skip({}, Strictness::usual).problem.fix, "to LDFLAGS as -L");
}

TEST_CASE("an op can need CUDA with no .cu file") {
  Op op = op_with_cuda();
  op.cuda.reset();
  CHECK(planned(op).archs.empty());
  op.needs_cuda = true;
  CHECK((has_item(planned(op).link, "-ltorch_cuda") && !planned(op).has_gpu_code()));
  Machine machine = usual_machine();
  machine.cuda_wanted = false;
  CHECK_HAS(planned(op, machine).skip.value().cause, "it requires CUDA");
}

TEST_CASE("joined sources are one compile, with a plan to fall back on that has the same recipe") {
  Op op = op_with_cuda();
  op.cuda.reset();
  op.root = "/src";
  op.settings.sources = {"/src/a.cpp", "/src/b.cpp", "/src/c.cpp"};
  CHECK(planned(op).compiled_separately == nullptr);
  op.joined = {{"/src/a.cpp", "/src/c.cpp"}, "#include \"a.cpp\"\n#include \"c.cpp\"\n"};
  const OpPlan plan = planned(op);
  REQUIRE((plan.compiles.size() == 2 && plan.compiled_separately != nullptr));
  CHECK((!plan.compiles[0].joined.empty() && plan.compiles[1].source == "/src/b.cpp"));
  CHECK_HAS(cxx_line(plan), "-iquote /src");
  CHECK((plan.compiled_separately->compiles.size() == 3 && plan.compiled_separately->recipe == plan.recipe));
}

TEST_CASE("a source chooses the op's links, whether unused libraries stay, and further needs") {
  Op op = op_with_cuda();
  op.linked_folders = {{"opsbuild.theirs", "/src"}};
  CHECK(has_item(planned(op).compiles.at(0).input, "opsbuild.theirs/a.cpp"));

  op.settings.libraries = {"aio"};
  CHECK_HAS(shell_join(planned(op).link), "-Wl,--no-as-needed -laio");
  op.keeps_unused_libraries = false;
  CHECK_HAS(shell_join(planned(op).link), "-Wl,--as-needed -laio");

  const std::string recipe = planned(op).recipe;
  op.needs = {{"accelerator", "cpu"}};
  CHECK(planned(op).recipe != recipe);
  CHECK(with_entries({}, op.needs).accelerator == "cpu");
}

TEST_CASE("nvcc is given no character that it would read for itself") {
  CHECK(rc::check([] {
    const auto name = [] { return "x" + *text_of("a $`\"',\\()"); };
    Op op = op_with_cuda();
    op.cuda->sources = {"/" + name() + "/" + name() + ".cu"};
    op.cuda->include_dirs = {"/" + name() + "/include"};
    op.cuda->defines = {"A=" + name()};
    const Strings argv = planned(op).compiles.at(1).argv;
    for (const std::string& word : argv) RC_ASSERT(word.starts_with("-gencode") || is_plain(word));
  }));
}

TEST_CASE("whatever GPUs are visible, each that torch can use runs what is planned") {
  CHECK(rc::check([] {
    Machine machine = usual_machine();
    for (const int gpu : *rc::gen::nonEmpty(rc::gen::container<std::vector<int>>(rc::gen::inRange(75, 160)))) {
      machine.driver.gpus.push_back({"", gpu});
    }
    const GpuTargets targets = choose_targets({}, machine).gpus;
    for (const Gpu& gpu : machine.driver.gpus) {
      if (!torch_can_use(gpu, machine)) {
        RC_ASSERT(
            std::ranges::any_of(targets.warnings, [](const Problem& w) { return has_text(w.cause, "is left out"); }));
        continue;
      }
      RC_ASSERT(std::ranges::any_of(targets.archs, [&](const Arch& arch) {
        return arch.cubin_runs_on(gpu.capability, "13.0") || arch.ptx_runs_on(gpu.capability);
      }));
    }
  }));
}

TEST_CASE("toolkits rank by torch's minor, then older, then newer") {
  std::vector<Toolkit> toolkits(5);
  const Strings versions = {"12.9", "13.0", "12.1", "12.4", "12.6"};
  for (size_t i = 0; i < versions.size(); ++i) toolkits[i].version = versions[i];
  Strings ranked;
  for (const Toolkit& toolkit : rank_toolkits(toolkits, "12.6")) ranked.push_back(toolkit.version);
  CHECK(ranked == Strings{"12.6", "12.4", "12.1", "12.9"});
}

TEST_CASE("the memory limits how many compilers run") {
  constexpr uint64_t kGiB = 1 << 30;
  CHECK(most_jobs({4, 8 * kGiB, 0}, 0) == 4);
  CHECK(most_jobs({64, 2 * kGiB, 0}, 0) == 4);
  CHECK(most_jobs({4, 0, 0}, 0) == 1);
  CHECK(most_jobs({4, 0, 0}, 9) == 9);
  const Invocation nvcc(Dialect::nvcc, gencode_flags(parse_arch_list("8.0 8.6 9.0+PTX", "")));
  CHECK(compilers_at_once(nvcc, 64) == 1);
  CHECK(compilers_at_once(nvcc.with({"-t8"}), 64) == 3);
  CHECK(compilers_at_once(nvcc.with({"--threads", "0"}), 2) == 2);
}

}  // namespace opsbuild
