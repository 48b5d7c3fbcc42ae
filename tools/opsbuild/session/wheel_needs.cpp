#include "session/wheel_needs.hpp"

#include <fmt/format.h>

#include <set>

#include "compile/source_repairs.hpp"
#include "invocation/meaning.hpp"
#include "machine/compiler.hpp"
#include "session/wheel_offer.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

// auditwheel's policies: the newest versions of libstdc++ and libgcc that every system with that glibc has.
struct ManylinuxPolicy {
  const char *glibc, *glibcxx, *cxxabi, *gcc;
};
constexpr ManylinuxPolicy kManylinuxPolicies[] = {
    {"2.17", "3.4.19", "1.3.7", "4.8.0"},  {"2.24", "3.4.22", "1.3.10", "4.8.0"},
    {"2.27", "3.4.24", "1.3.11", "7.0.0"}, {"2.31", "3.4.28", "1.3.12", "7.0.0"},
    {"2.34", "3.4.29", "1.3.13", "7.0.0"}, {"2.35", "3.4.30", "1.3.13", "12.0.0"},
    {"2.39", "3.4.33", "1.3.15", "14.0.0"}};

bool is_on_every_manylinux(const std::string& library) {
  return search("^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|util|resolv|z|gcc_s|stdc[+][+]|atomic))[.]so", library)
      .has_value();
}

// What torch or the driver brings is left out of a wheel, as the builders of ready wheels leave it out.
bool comes_with_torch(const std::string& library, const Torch& torch) {
  const auto has_it = [&](const fs::path& folder) { return is_file(folder / library); };
  return library == "libcuda.so.1" || std::ranges::any_of(torch.library_dirs, has_it) ||
         std::ranges::any_of(torch.nvidia_dirs, [&](const fs::path& folder) { return has_it(folder / "lib"); });
}

// Python, torch and CMake add their own folders to a link, which mean nothing on another machine and name this one's.
Paths builders_folders(const Session& session, const Tally& tally) {
  const Machine& machine = session.machine();
  Paths folders = {machine.python.environment, machine.python.base_environment,
                   temporary_root(),           variable("HOME"),
                   machine.torch.root,         machine.toolkit.home,
                   session.cuda_home()};
  for (const PackageTally& package : tally.packages) folders.emplace_back(package.root);
  return folders;
}

void drop_builders_run_paths(const fs::path& library, const Elf& elf, const Paths& builders) {
  Strings kept = elf.run_paths;
  std::erase_if(kept, [&](const std::string& folder) {
    return std::ranges::any_of(builders, [&](const fs::path& own) {
      return own.has_relative_path() && own != "/usr" && own != "/usr/local" && is_within(folder, own);
    });
  });
  if (kept == elf.run_paths) return;
  const std::string before = join(elf.run_paths, ":");
  std::string after = join(kept, ":");
  after.resize(before.size(), '\0');
  // The linker lets a symbol's name share the end of a longer text.
  for (const Strings& symbols : {elf.defined, elf.undefined}) {
    for (const std::string& name : symbols) {
      const size_t at = before.size() - name.size();
      if (before.ends_with(name) && after.at(at - 1) == '\0') after.replace(at, name.size(), name);
    }
  }
  write_file(library, replace_all(read_file(library), before + '\0', after + '\0'));
}

// A build may add Python's suffix or a version to a library's name.
std::string library_stem(const fs::path& file) {
  const std::string name = file.filename();
  return name.substr(0, name.find('.'));
}

// What the events of a wheel's build say.
struct WheelBuild {
  Tally tally;
  Strings cpu_features;
  Strings inputs;
  Strings library_stems = {};  // of those that it was seen to make
  bool was_left = false;       // some of it ran as it would have, with flags that opsbuild has not seen
};

WheelBuild read_wheel_build(const fs::path& folder, size_t earlier_events) {
  std::vector<protocol::Event> events = read_events(folder);
  events.erase(events.begin(), events.begin() + static_cast<ptrdiff_t>(std::min(earlier_events, events.size())));
  WheelBuild build{add_up(events), {}, {}};
  for (const protocol::Event& event : events) {
    build.was_left |= event.what == protocol::Happening::left;
    if (event.what == protocol::Happening::made) build.library_stems.push_back(library_stem(event.name));
    if (event.what == protocol::Happening::built)
      build.library_stems.push_back(library_stem(replace_all(event.name, ".", "/")));
    if (event.what != protocol::Happening::wheel_facts) continue;
    const Json facts = parse_json(event.text);
    for (const std::string& name : facts.at("cpu_features").get<Strings>()) append_new(build.cpu_features, name);
    append(build.inputs, facts.at("inputs").get<Strings>());
  }
  return build;
}

// A project chooses at run time among files for several instruction sets, so what the builder lacks is not required.
// Flags that were not seen may be -march=native, unless the user says otherwise with --cpu.
Strings cpu_features_of(const WheelBuild& build, const Strings& library_stems, const Session& session) {
  const Machine& machine = session.machine();
  TargetRequest targets = session.setup().request.targets;
  const auto was_seen = [&](const std::string& stem) { return has_item(build.library_stems, stem); };
  const bool is_unknown = build.was_left || !(build.tally.has_built || build.tally.has_served_a_tool) ||
                          !std::ranges::all_of(library_stems, was_seen);
  if (targets.cpu.empty() && is_unknown) targets.cpu = "native";
  const Strings allowed =
      targets.cpu.empty()
          ? machine.cpu.features
          : probe_cpu_features(machine.compiler, choose_targets(targets, machine).named_cpu_flags, session.folder());
  Strings features = is_unknown ? allowed : build.cpu_features;
  std::erase_if(features, [&](const std::string& name) { return !has_item(allowed, name); });
  std::ranges::sort(features);
  return features;
}

void require_whole_build(const WheelBuild& build, bool uses_torch) {
  if (!build.tally.defects.empty() || !build.tally.lost.empty()) {
    throw Error({build.tally.lost.empty() ? "a library of it cannot work" : "it lacks " + name_list(build.tally.lost),
                 "mend the fault that is named above. To take the wheel as it is, add --no-check"});
  }
  if (uses_torch && !build.tally.has_built && !build.tally.has_served_a_tool && !build.was_left) {
    throw Error({"it has libraries that use torch, but nothing was compiled, so they may be for another torch",
                 "if its setup.py has downloaded them, set the package's own variable that makes it build. If they "
                 "are for this torch, add --no-check"});
  }
}

}  // namespace

void note_facts_for_wheel(const std::string& extension, const Commands& commands, const Workplace& place,
                          const Worker& worker) {
  std::set<Strings> levels;
  std::set<std::string> inputs;
  const fs::path toolkit = worker.session.cuda_home();
  for (const Compile& compile : commands.compiles) {
    levels.insert(instruction_set_flags(compile.command));
    for (const auto& [file, state] : place.made.at(compile.object).inputs.own) {
      if (is_content_hash(state) && (toolkit.empty() || !is_within(file, toolkit))) inputs.insert(file);
    }
  }
  Strings features;
  for (const Strings& flags : levels)
    append(features, probe_cpu_features(place.machine.compiler, flags, place.options.work));
  worker.note(
      {protocol::Happening::wheel_facts, extension, stored_text({{"cpu_features", features}, {"inputs", inputs}})});
}

void note_flags_for_wheel(const std::string& name, const Invocation& command, const fs::path& work,
                          const Worker& worker) {
  const Strings features = probe_cpu_features(worker.machine().compiler, instruction_set_flags(command), work);
  worker.note(
      {protocol::Happening::wheel_facts, name, stored_text({{"cpu_features", features}, {"inputs", Strings()}})});
}

std::string manylinux_glibc(const SymbolVersions& needed) {
  Strings names;
  for (const auto& [library, versions] : needed) append(names, versions);
  // glibc 2.36 marks its new kind of relocations with a version that has no number.
  std::string glibc = highest_version(names, "GLIBC_");
  if (has_item(names, "GLIBC_ABI_DT_RELR") && older(glibc, "2.36")) glibc = "2.36";
  for (const ManylinuxPolicy& policy : kManylinuxPolicies) {
    if (older(policy.glibcxx, highest_version(names, "GLIBCXX_")) ||
        older(policy.cxxabi, highest_version(names, "CXXABI_")) || older(policy.gcc, highest_version(names, "GCC_"))) {
      continue;
    }
    return Version(older(glibc, policy.glibc) ? policy.glibc : glibc).two_parts();
  }
  return "";
}

protocol::WheelDescription describe_wheel(const protocol::DescribeWheel& request, const Worker& worker) {
  const Session& session = worker.session;
  const Machine& machine = session.machine();
  const WheelBuild build = read_wheel_build(session.folder(), request.earlier_events);
  Needs needs;
  needs.family = machine.cpu.family;
  Strings needed;
  Strings own;
  Strings library_stems;
  GpuFiles gpu_files;
  for (const std::string& library : request.libraries) {
    const std::optional<Elf> elf = try_read_elf(library, Symbols::read);
    if (!elf || elf->family != needs.family) continue;  // such as a GPU's own code
    append(own, {fs::path(library).filename(), elf->soname});
    if (!elf->is_program) library_stems.push_back(library_stem(library));
    append(needed, elf->needed);
    for (const auto& [name, versions] : elf->needed_versions) {
      for (const std::string& version : versions) append_new(needs.versions[name], version);
    }
    append(gpu_files, with_intents(try_read_fatbins(library), {}));
    drop_builders_run_paths(library, *elf, builders_folders(session, build.tally));
  }
  const auto is_of_torch = [](const std::string& name) {
    return name.starts_with("libtorch") || name.starts_with("libc10");
  };
  const bool uses_torch = std::ranges::any_of(needed, is_of_torch) || build.tally.has_built;
  if (session.setup().build.checks == Checks::run) require_whole_build(build, uses_torch);

  const TargetRequest& targets = session.setup().request.targets;
  const Archs asked = choose_targets(targets, machine).gpus.archs;
  protocol::WheelDescription answer{.folder = torch_label(machine.torch),
                                    .inputs = build.inputs,
                                    .edited = edited_among(build.inputs, session.folder() / kRepairsFolder)};
  if (request.is_for_one_python) {
    needs.python = Version(machine.python.version).two_parts();
    needs.abiflags = machine.python.abiflags;
  }
  if (uses_torch) {
    needs.torch = machine.torch.version;
    needs.torch_build = machine.torch.build_id;
    answer.label = answer.folder;
  }
  if (has_loadable_code(gpu_files)) {
    const ServedGpus served = served_gpus(gpu_files, asked, machine.torch.cuda);
    if (served.archs.empty())
      throw Error({"no GPU has code in all of its files", "name the GPUs that the package supports with --arch"});
    needs.cuda = machine.toolkit.version.empty() ? machine.torch.cuda : machine.toolkit.version;
    needs.gpu_archs = arch_texts(served.archs);
    needs.ptx_only = arch_texts(served.ptx_only);
    answer.asked_archs = arch_texts(asked);
    answer.label = answer.folder;
    for (const Arch& arch : served.archs) answer.label += fmt::format(".sm{}{}", arch.number, arch.suffix);
    for (const Arch& arch : asked) {
      if (served.has(arch.number, machine.torch.cuda) || !build.tally.lacking_gpus.empty()) continue;
      note_warning(session.folder(), {fmt::format("`{}` has no code for {}", request.name, arch.capability()),
                                      "see how the package chooses its GPU architectures", Kind::arch_not_built});
    }
  } else if ((uses_torch || request.has_cuda_sources) && !machine.torch.cuda.empty()) {
    // A package that sees no GPU may leave its CUDA code out, and say nothing.
    const bool saw_a_gpu = targets.archs_are_named || !machine.driver.gpus.empty();
    answer.cuda_left_out = !machine.cuda_wanted || machine.toolkit.problem || !saw_a_gpu;
  }
  if (!own.empty()) {
    needs.cpu_features = cpu_features_of(build, library_stems, session);
    const auto is_everywhere = [&](const std::string& name) {
      return is_on_every_manylinux(name) || has_item(own, name) || comes_with_torch(name, machine.torch);
    };
    const std::string glibc = manylinux_glibc(needs.versions);
    // A new compiler on an old system gives a tag that this system's own pip would refuse.
    const bool is_portable =
        std::ranges::all_of(needed, is_everywhere) && !glibc.empty() && !older(machine.runtimes.glibc, glibc);
    Elf all;
    all.needed_versions = needs.versions;
    needs.glibc = is_portable ? glibc : highest_needed_version(all, "GLIBC_");
    needs.glibcxx = highest_needed_version(all, "GLIBCXX_");
    answer.platform = (is_portable ? "manylinux_" + replace_all(glibc, ".", "_") : "linux") + "_" + needs.family;
  }
  answer.needs = stored_text(needs_json(needs));
  return answer;
}

}  // namespace opsbuild
