#include "build/staging.hpp"

#include <fmt/format.h>

#include "build/fingerprint.hpp"
#include "build/gpu_files.hpp"
#include "build/private_parts.hpp"
#include "diagnose/load.hpp"
#include "machine/compiler.hpp"
#include "machine/torch.hpp"
#include "prefix/variants.hpp"
#include "support/dependencies.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

Inputs inputs_of(const Candidate& candidate, const Machine& machine) {
  const Op& op = candidate.plan->op;
  Inputs inputs{candidate.plan->recipe,  entry_hash(op),   {},
                candidate.inputs.system, matches_hash(op), machine.variables};
  inputs.reads_clock = candidate.inputs.reads_clock;
  for (const auto& [path, state] : candidate.inputs.own) {
    const auto holds_it = [&file = path](const fs::path& folder) { return is_within(file, folder); };
    if (std::ranges::any_of(op.system_folders, holds_it)) {
      inputs.system[path] = state;
    } else {
      inputs.sources[relative_to(op.root, path)] = state;
    }
  }
  return inputs;
}

// The symbols that the op takes from its dependencies, and those that the dependencies take from each other.
Strings borrowed_symbols(const Elf& elf, const std::vector<Elf>& dependencies) {
  std::unordered_set<std::string_view> wanted;
  const auto want = [&](const Elf& user) {
    wanted.insert(user.undefined.begin(), user.undefined.end());
    wanted.insert(user.versioned_undefined.begin(), user.versioned_undefined.end());
  };
  want(elf);
  std::ranges::for_each(dependencies, want);
  Strings borrowed;
  for (const Elf& dependency : dependencies) {
    for (const Strings* symbols : {&dependency.defined, &dependency.versioned_defined}) {
      std::ranges::copy_if(*symbols, std::back_inserter(borrowed),
                           [&](const std::string& s) { return wanted.erase(s) > 0; });
    }
  }
  return borrowed;
}

std::optional<Problem> breach_of_stable_abi(const Elf& elf) {
  Strings symbols;
  for (const std::string& symbol : elf.undefined) {
    if (is_torch_cxx_symbol(symbol)) symbols.push_back(demangle(symbol));
  }
  if (has_item(elf.needed, "libtorch_python.so")) symbols.emplace_back("libtorch_python.so");
  if (symbols.empty()) return std::nullopt;
  return Problem{fmt::format("it says abi = \"stable\", but uses `{}`{}, from outside torch's stable ABI", symbols[0],
                             symbols.size() > 1 ? fmt::format(" and {} more", symbols.size() - 1) : ""),
                 "set abi = \"torch\", or use only torch/csrc/stable and torch/headeronly", Kind::abi_not_stable};
}

// What the op's own commands make is known from the plan, so a lack lies in something else that was linked in.
std::optional<Problem> lack_of_gpu_code(const OpPlan& plan, const ServedGpus& served, const Torch& torch) {
  Strings lacking;
  for (const Arch& gpu : plan.required) {
    if (!served.has(gpu.number, torch.cuda)) append_new(lacking, gpu.capability());
  }
  if (lacking.empty() && !served.archs.empty()) return std::nullopt;
  return Problem{lacking.empty()
                     ? "no GPU has code in all of its files, counting the archives and objects that it links"
                     : "an archive or an object that it links has no code for GPU architecture " + join_prose(lacking),
                 served.archs.empty() ? "compile all that it links for the GPUs that the op is built for"
                                      : fmt::format("compile all that it links for each GPU, or build only for {}",
                                                    join_prose(arch_texts(served.archs))),
                 Kind::arch_not_built};
}

}  // namespace

std::string without_process_ids(std::string library) {
  constexpr std::string_view kStart("\0tmpxft_", 8);
  constexpr size_t kDigits = 8;
  for (size_t at = library.find(kStart); at != std::string::npos; at = library.find(kStart, at + 1)) {
    const std::string_view name = library.c_str() + at + kStart.size();
    if (name.ends_with(".cudafe1.cpp")) library.replace(at + kStart.size(), kDigits, kDigits, '0');
  }
  return library;
}

void Stager::stage(Candidate& candidate) {
  const OpPlan& plan = *candidate.plan;
  const Op& op = plan.op;
  const std::string linked = without_folders(without_process_ids(read_file(work_ / plan.library)), candidate);
  const Elf elf = parse_elf(linked, Symbols::read);
  if (plan.abi == Abi::stable) candidate.failure = breach_of_stable_abi(elf);
  if (elf.wants_executable_stack && checks_ == Checks::run) {
    candidate.failure = {
        "it asks for an executable stack, which weakens the whole process, and which glibc 2.41 refuses",
        "take `-z execstack` out of its link_flags and LDFLAGS, and pass no nested C or Fortran function as "
        "a callback; or pass --no-check",
        Kind::executable_stack};
  }
  if (candidate.failure) return;
  const GpuFiles gpu_files = with_intents(parse_fatbins(linked), read_gpu_files(plan, work_));
  const bool shows_gpu_code = has_loadable_code(gpu_files);  // a linker can be told to leave out the table of sections
  const ServedGpus served =
      shows_gpu_code ? served_gpus(gpu_files, archs_asked_for(plan, plan.archs), machine_.torch.cuda) : plan.served;
  if (shows_gpu_code) candidate.failure = lack_of_gpu_code(plan, served, machine_.torch);
  if (candidate.failure) return;
  std::vector<Elf> dependencies;
  for (Dependency& found : added_dependencies(work_ / plan.library, machine_.runtimes.libraries,
                                              machine_.torch.nvidia_dirs, Symbols::read)) {
    dependencies.push_back(std::move(found.elf));
  }

  remember_unlisted_folders(candidate);
  Inputs inputs = inputs_of(candidate, machine_);
  inputs.borrowed = borrowed_symbols(elf, dependencies);
  std::map<std::string, std::string> files = {
      // A call's library shares its symbols as one that torch had built would.
      {plan.library, op.is_call() ? linked : with_symbols_to_itself(linked, elf, dependencies)},
      {kInputsFile, inputs_text(inputs)},
      {kLookupsFile,
       lookups_text(completed_lookups(candidate.inputs.lookups, plan, candidate.inputs.own, machine_.variables))}};
  // A stable op is tied to no one torch.
  if (plan.abi != Abi::stable) files[plan.library] = with_torch_note(files[plan.library], note_of(machine_.torch));
  if (!op.check.empty()) files[kCheckCopy] = read_file(op.check);
  if (!op.on_load.empty()) files[kOnLoadCopy] = read_file(op.on_load);
  files.insert(op.attachments.begin(), op.attachments.end());
  Strings hashes;
  for (const auto& [name, content] : files) append(hashes, {name, hash_text(content)});

  Record& record = candidate.record;
  record.name = op.name;
  record.version = op.version;
  record.abi = abi_name(plan.abi);
  record.module = plan.abi == Abi::python ? op.module : "";
  record.import_name = op.import_name;
  record.jit_package = op.jit_package;
  record.is_dispensable = op.is_dispensable;
  record.manifest = op.origin.recorded_manifest;
  record.build = op.name + "-" + hash_words(hashes);
  record.library = plan.library;
  record.needs = needs_of(plan, elf);
  record.needs.gpu_archs = arch_texts(served.archs);
  if (!served.archs.empty()) record.needs.ptx_only = arch_texts(served.ptx_only);
  record.fingerprint = fingerprint_of(plan, inputs, machine_);
  record.built_on = "glibc " + machine_.runtimes.glibc;
  record.installed_folders = installed_folders(op.root, candidate.inputs.own, machine_.python);
  record.unknown_input = candidate.inputs.unknown_input;
  record.preloads = op.preloads;
  if (!op.has_cuda_sources()) record.backends.emplace_back("cpu");
  if (!plan.archs.empty()) record.backends.emplace_back("cuda");
  record.cuda_left_out = op.cuda && plan.archs.empty();
  record.dependencies = elf.needed;
  for (const auto& [name, content] : files) write_file(staged_.folder(record) / name, content, Flush::to_disk);
  record.checksum = checksum_file(staged_.library(record)).value();
  if (!op.on_load.empty()) record.on_load = checksum_file(staged_.folder(record) / kOnLoadCopy).value();
}

// By default the dynamic loader lets any library that came earlier replace an op's functions and variables: a function
// named `step` becomes glibc's, and two ops share the static variables of their inline functions. No linker flag ends
// that and also keeps sharing what must be shared, so each symbol is decided on here.
std::string Stager::with_symbols_to_itself(std::string library, const Elf& elf, const std::vector<Elf>& dependencies) {
  static const Strings kAllocator = {"malloc", "calloc",         "realloc",           "reallocarray",
                                     "free",   "posix_memalign", "aligned_alloc",     "memalign",
                                     "valloc", "pvalloc",        "malloc_usable_size"};
  Strings partners = {"libc10.so", "libtorch_cpu.so"};
  for (const std::string& name : elf.needed) {
    if (name != "libc.so.6" && name != "libm.so.6") append_new(partners, name);
  }
  const std::unordered_set<std::string_view> of_runtime = also_exported_by({"libstdc++.so.6"}, elf);
  const std::unordered_set<std::string_view> of_partners = also_exported_by(partners, elf);
  std::unordered_set<std::string_view> of_other_ops, of_libraries, weak_in_libraries;
  for (const Elf& dependency : dependencies) {
    const bool is_op = dependency.soname.starts_with("libopsbuild_");
    (is_op ? of_other_ops : of_libraries).insert(dependency.defined.begin(), dependency.defined.end());
    weak_in_libraries.insert(dependency.defined_weakly.begin(), dependency.defined_weakly.end());
  }
  return with_reach_of_symbols(std::move(library), [&](const std::string& symbol, bool is_inline) {
    // Memory and the C++ runtime's objects pass between libraries, so the process needs one definition of each.
    if (has_item(kAllocator, symbol) || of_runtime.contains(symbol)) return Reach::first_in_process;
    // A library that is loaded for the op's sake looks in the op first, and would call the op's function for its own.
    if (!is_inline)
      return of_libraries.contains(symbol) && !weak_in_libraries.contains(symbol) ? Reach::own_and_hidden : Reach::own;
    // There must also be only one of what the op has from the headers of a library that it links, such as torch's
    // registries. Another op insists on its own.
    if (of_libraries.contains(symbol) || of_partners.contains(symbol)) return Reach::first_in_process;
    return of_other_ops.contains(symbol) ? Reach::another_librarys : Reach::own;
  });
}

// An op has a few symbols and libtorch has tens of thousands, so only the op's are put in a set.
std::unordered_set<std::string_view> Stager::also_exported_by(const Strings& loaded_libraries, const Elf& op) {
  const std::unordered_set<std::string_view> own(op.defined.begin(), op.defined.end());
  std::unordered_set<std::string_view> shared;
  for (const std::string& name : loaded_libraries) {
    const auto file = machine_.runtimes.libraries.find(name);
    if (file == machine_.runtimes.libraries.end()) continue;
    const auto [entry, is_new] = exports_.try_emplace(name);
    if (is_new) entry->second = try_read_elf(file->second, Symbols::read).value_or(Elf()).defined;
    for (const std::string& symbol : entry->second) {
      if (own.contains(symbol)) shared.insert(symbol);
    }
  }
  return shared;
}

Needs Stager::needs_of(const OpPlan& plan, const Elf& elf) {
  if (!features_.contains(plan.cpu_flags)) {
    features_[plan.cpu_flags] = probe_cpu_features(machine_.compiler, plan.cpu_flags, work_);
  }
  Needs needs;
  needs.family = elf.family;
  needs.cpu_features = features_[plan.cpu_flags];
  needs.glibc = highest_needed_version(elf, "GLIBC_");
  needs.glibcxx = highest_needed_version(elf, "GLIBCXX_");
  needs.versions = elf.needed_versions;
  if (plan.abi == Abi::stable) {
    needs.min_torch = plan.op.min_torch;
  } else {
    needs.torch = machine_.torch.version;
    needs.torch_build = machine_.torch.build_id;
  }
  // Whatever its `abi`, a library that calls into Python is tied to that Python, unless it keeps to the limited API.
  if (plan.abi == Abi::python ||
      (std::ranges::any_of(elf.undefined, is_python_symbol) && !uses_limited_python_api(plan.settings()))) {
    needs.python = Version(machine_.python.version).two_parts();
    needs.abiflags = machine_.python.abiflags;
  }
  if (!plan.archs.empty()) needs.cuda = machine_.toolkit.version;
  return with_entries(needs, plan.op.needs);
}

}  // namespace opsbuild
