#include "model/served_gpus.hpp"

#include "model/gpu_code.hpp"
#include "plan/project_archs.hpp"
#include "testing.hpp"

namespace opsbuild {
namespace {

// `code` is in nvcc's names, as "sm_80 compute_80".
GpuFile file_with(const std::string& code, GpuIntent intent = {}, FatbinRole role = FatbinRole::whole) {
  GpuFile file{{{}, role}, std::move(intent)};
  for (const std::string& name : split(code, " ")) {
    const GpuCode one{name, name};
    file.code.images.push_back({one.form(), one.arch().number, one.arch().suffix});
  }
  return file;
}

GpuFile own_file_with(const std::string& code, FatbinRole role = FatbinRole::whole) {
  return file_with(code, {GpuScope::every_gpu}, role);
}

GpuIntent only_for(const std::string& archs) {
  return {GpuScope::listed, parse_arch_list(archs, "")};
}

// Those that rely on PTX follow in brackets.
std::string served_by(const GpuFiles& files) {
  const ServedGpus served = served_gpus(files, archs_in(GpuFiles{files.at(0)}), "13.0");
  return join(arch_texts(served.archs), " ") +
         (served.ptx_only.empty() ? "" : " (" + join(arch_texts(served.ptx_only), " ") + ")");
}

GpuFile file_for(const Archs& archs, GpuIntent intent) {
  Strings names;
  for (const GpuCode& code : codes_of(archs)) names.push_back(code.name);
  return file_with(join(names, " "), std::move(intent));
}

Archs some_known_archs() {
  Archs archs;
  for (int count = *rc::gen::resize(100, rc::gen::inRange(1, 4)); count > 0; --count) {
    archs.push_back(*rc::gen::elementOf(usual_machine().toolkit.archs));
    archs.back().ptx = *rc::gen::element(false, false, true);
  }
  return normalized(archs);
}

bool any_runs_on(const Archs& archs, int gpu) {
  return ServedGpus{archs, {}}.has(gpu, "13.0");
}

}  // namespace

TEST_CASE("served: a file that is meant for some GPUs counts only for those") {
  const GpuFile hopper = file_with("sm_90a", only_for("9.0a"));
  CHECK(served_by({own_file_with("sm_80 sm_90 compute_90"), hopper}) == "8.0 9.0+PTX");
  CHECK(served_by({file_with("sm_80", only_for("8.0 9.0a")), hopper}) == "8.0");
  CHECK(served_by({file_with("sm_80", only_for("8.0")), hopper}) == "8.0 9.0a");
  CHECK(served_by({own_file_with("sm_90 compute_90"), file_with("sm_90a", only_for("9.0a 10.0a"))}) == "9.0");
  CHECK(served_by({own_file_with("sm_100"), file_with("sm_100a", only_for("10.0a 10.3a"))}) == "10.0a");
  GpuFile unwanted = hopper;
  unwanted.intent.is_only_for_link = true;
  CHECK(served_by({own_file_with("sm_80 compute_80"), unwanted}) == "8.0");
}

TEST_CASE("served: the files of an archive") {
  const GpuFile own = own_file_with("sm_80 sm_90 compute_90");
  CHECK(served_by({own, file_with("sm_80")}) == "8.0");
  CHECK(served_by({own, file_with("sm_86")}) == "8.6");
  CHECK(served_by({own, file_with("sm_90a")}) == "9.0a");
  CHECK(served_by({own, file_with("sm_75")}).empty());
  CHECK(served_by({own, file_with("sm_75 sm_80 sm_86 sm_90 sm_100 compute_90")}) == "8.0 9.0+PTX");
  CHECK(served_by({own, file_with("sm_75 compute_75")}) == "8.0 9.0+PTX (8.0 9.0+PTX)");
  CHECK(served_by({own, file_with("sm_80 sm_90"), file_with("sm_80")}) == "8.0");
  CHECK(served_by({own, file_with("sm_80 sm_90"), file_with("sm_90a")}) == "8.0 9.0");
  CHECK(served_by({own, file_with("sm_80"), file_with("sm_90")}) == "8.0 9.0");
  CHECK(served_by({own, file_with("sm_75", {}, FatbinRole::unused), file_with("lto_100")}) == "8.0 9.0+PTX");
}

TEST_CASE("served: PTX, and a device link") {
  CHECK(served_by({own_file_with("compute_80")}) == "8.0+PTX (8.0+PTX)");
  CHECK(served_by({own_file_with("sm_90a compute_90a compute_90")}) == "9.0a+PTX");
  CHECK(served_by({own_file_with("compute_100f")}) == "10.0f (10.0f)");
  const auto linked = [](const std::string& code) { return file_with(code, {}, FatbinRole::linked); };
  const auto input = [](const std::string& code) { return own_file_with(code, FatbinRole::relocatable); };
  CHECK(served_by({input("sm_80 compute_80"), linked("sm_80")}) == "8.0+PTX");
  CHECK(served_by({input("sm_80 sm_90"), input("sm_80"), linked("sm_80 sm_90")}) == "8.0");
  CHECK(served_by({input("lto_80"), linked("sm_80")}) == "8.0");
  CHECK(served_by({input("lto_80"), linked("sm_80 compute_80")}) == "8.0+PTX");
}

TEST_CASE("served: a narrowed op claims no GPU that lacks a file, and every target that its files are written for") {
  CHECK(rc::check([] {
    const Archs targets = some_known_archs();
    GpuFiles files;
    std::vector<std::pair<Archs, Archs>> written_and_built;
    Archs asked = targets;
    for (int count = *rc::gen::resize(100, rc::gen::inRange(1, 4)); count > 0; --count) {
      const Archs own = some_known_archs();
      const Archs kept = archs_of_group(own, targets, usual_machine());
      const Archs built = kept.empty() ? Archs{lowest_arch_of_group(own, usual_machine())} : kept;
      files.push_back(file_for(built, {GpuScope::listed, own, kept.empty()}));
      written_and_built.emplace_back(own, kept);
      append(asked, built);
    }
    const bool has_general_file = *rc::gen::arbitrary<bool>();
    if (has_general_file) files.push_back(file_for(targets, {GpuScope::every_gpu}));

    const ServedGpus served = served_gpus(files, normalized(asked), "13.0");
    for (const int gpu : {75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121, 200}) {
      bool has_some = has_general_file;
      bool has_all = !has_general_file || any_runs_on(targets, gpu);
      for (const auto& [written, built] : written_and_built) {
        has_some |= any_runs_on(built, gpu);
        has_all &= any_runs_on(built, gpu) || !any_runs_on(written, gpu);
      }
      if (served.has(gpu, "13.0")) RC_ASSERT(has_some && has_all);
      if (has_some && std::ranges::count(targets, gpu, &Arch::number) > 0) RC_ASSERT(served.has(gpu, "13.0"));
    }
  }));
}

}  // namespace opsbuild
