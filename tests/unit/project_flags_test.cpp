#include "plan/project_archs.hpp"
#include "testing.hpp"

namespace opsbuild {
namespace {

GpuTargets gpus_for(const std::string& list, bool are_named) {
  GpuTargets targets;
  targets.archs = parse_arch_list(list, "");
  targets.are_named = are_named;
  if (are_named) targets.typed = targets.archs;
  return targets;
}

Invocation usable(const Strings& flags, const GpuTargets& targets) {
  std::vector<Problem> warnings;
  return with_usable_archs({Dialect::nvcc, flags}, targets, usual_machine(), warnings);
}

std::string archs_after(const Strings& flags, const std::string& named) {
  return join(arch_texts(archs_in(usable(flags, gpus_for(named.empty() ? "12.0" : named, !named.empty())))), " ");
}

Strings flags_for(const std::string& list) {
  return gencode_flags(parse_arch_list(list, ""));
}

rc::Gen<Archs> some_archs() {
  return rc::gen::map(rc::gen::nonEmpty(rc::gen::container<Archs>(rc::gen::elementOf(usual_machine().toolkit.archs))),
                      normalized);
}

}  // namespace

TEST_CASE("a project keeps its architectures, and --arch narrows them") {
  CHECK(archs_after(flags_for("7.5 8.0 8.6 9.0"), "") == "7.5 8.0 8.6 9.0");
  CHECK(archs_after(flags_for("7.5 8.0 8.6 9.0"), "8.9") == "8.6");
  CHECK(archs_after(flags_for("8.0 9.0"), "7.5 8.6") == "7.5 8.0");
  CHECK(archs_after(flags_for("7.5 8.0+PTX"), "12.0") == "8.0+PTX");
  CHECK(archs_after(flags_for("8.0 9.0a"), "9.0") == "9.0a");
  CHECK(archs_after(flags_for("9.0a 10.0f"), "8.0 10.3") == "10.0f");
  CHECK(archs_after(flags_for("9.0a 10.0f"), "8.0") == "9.0a");
  CHECK(archs_after(flags_for("7.0+PTX 8.0"), "") == "8.0+PTX");
  CHECK(archs_after(flags_for("5.3 7.0"), "") == "12.0");
  std::vector<Problem> warnings;
  with_usable_archs({Dialect::nvcc, flags_for("5.3 8.0")}, gpus_for("9.0", false), usual_machine(), warnings);
  CHECK_HAS(warnings.at(0).cause, "5.3 is left out");
}

TEST_CASE("a suffix or PTX that was typed is added") {
  CHECK(archs_after(flags_for("8.0 9.0 12.0+PTX"), "9.0+PTX") == "9.0+PTX");
  CHECK(archs_after(flags_for("8.0 9.0"), "9.0a") == "9.0 9.0a");
  CHECK(archs_after(flags_for("9.0a"), "9.0+PTX") == "9.0a");
}

TEST_CASE("code for the link keeps that form") {
  const GpuTargets hopper = gpus_for("9.0", true);
  const Strings wanted = {"-gencode=arch=compute_90,code=lto_90"};
  CHECK(usable({"-dlto", "-arch=native"}, hopper).words() == wanted);
  CHECK(usable({"-gencode", "arch=compute_80,code=lto_80"}, hopper).words() == wanted);
  CHECK(usable({"-dlink", "-dlto"}, hopper).words() ==
        Strings{"-dlink", "-dlto", "-gencode=arch=compute_90,code=sm_90"});
}

TEST_CASE("nvcc's architecture flags are read in each spelling") {
  for (const Strings& flags : std::vector<Strings>{{"-arch=sm_80"},
                                                   {"--gpu-architecture", "sm_80"},
                                                   {"-arch", "compute_80", "-code=sm_80,compute_80"},
                                                   {"-gencode", "arch=compute_80,code=[sm_80,compute_80]"},
                                                   {"--generate-code=arch=compute_80,code=\\\"sm_80,compute_80\\\""}}) {
    CHECK(archs_after(flags, "") == "8.0+PTX");
  }
  CHECK(archs_after({"-gencode", "code=sm_90,arch=compute_90"}, "9.0") == "9.0");
  CHECK(archs_after({"-gencode=arch=compute_100f,code=sm_100"}, "9.0") == "10.0f");
  CHECK(archs_after({"-arch=native"}, "") == "12.0");
  CHECK(archs_after({"-arch=all"}, "9.0") == "9.0");
  CHECK(archs_after({"-Xptxas", "-arch=sm_80", "-Xcompiler=-march=native"}, "9.0") == "9.0");
}

TEST_CASE("narrowing serves every named GPU, and leaves other flags alone") {
  CHECK(rc::check([] {
    const Archs own = *some_archs();
    GpuTargets targets = gpus_for("9.0", true);
    targets.typed = targets.archs = *some_archs();
    Strings flags = gencode_flags(own);
    flags.insert(flags.begin(), "-O3");
    const Invocation once = usable(flags, targets);
    const Archs kept = archs_in(once);
    RC_ASSERT(once.words()[0] == "-O3" && !kept.empty());
    const bool is_special = std::ranges::none_of(own, [](const Arch& arch) { return arch.suffix.empty(); });
    for (const Arch& gpu : is_special ? Archs() : targets.archs) {
      RC_ASSERT(std::ranges::any_of(kept, [&](const Arch& arch) { return arch.cubin_runs_on(gpu.number, "13.0"); }));
    }
    for (const Arch& arch : archs_of_group(own, targets.archs, usual_machine())) RC_ASSERT(has_item(own, arch));
  }));
}

}  // namespace opsbuild
