#include "build/admit.hpp"

#include <fmt/format.h>

#include "build/serves.hpp"
#include "machine/compiler.hpp"
#include "prefix/fit.hpp"
#include "support/console.hpp"
#include "support/installation.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

// A change to these calls for a rebuild, but does not make an op stale: another compiler is no fault of the op's.
Paths system_folders(const Machine& machine) {
  Paths folders = machine.compiler.include_dirs;
  append(folders, machine.torch.include_dirs);
  append(folders, machine.torch.nvidia_dirs);
  append(folders, machine.toolkit.include_dirs);
  for (const fs::path& folder : {machine.python.include_dir, machine.toolkit.home / "targets"}) {
    if (folder.is_absolute()) folders.push_back(folder);
  }
  if (!machine.toolkit.host_compiler.empty() && machine.toolkit.host_compiler != machine.compiler.path) {
    folders.push_back(machine.toolkit.host_compiler.parent_path().parent_path());
  }
  for (const fs::path& folder : Paths(folders)) append_new(folders, resolved(folder));
  return folders;
}

Inputs sort_inputs(const Candidate& candidate, const Paths& system) {
  const OpPlan& plan = *candidate.plan;
  Inputs inputs{plan.recipe, entry_hash(plan.op), {}, {}};
  for (const auto& entry : candidate.inputs) {
    const fs::path file = entry.first;
    const bool is_source =
        std::ranges::any_of(plan.compiles, [&](const Compile& c) { return c.source == entry.first; });
    const auto holds_it = [&](const fs::path& folder) { return is_within(file, folder); };
    const bool is_shared_library = has_text(file.filename().string() + ".", ".so.");
    // In conda, the compiler's own folder holds site-packages too.
    const bool is_deepspeeds = plan.op.harvested && holds_it(plan.op.manifest.parent_path());
    const bool is_system = is_shared_library || (!is_deepspeeds && std::ranges::any_of(system, holds_it));
    // A new opsbuild must not make DeepSpeed's ops stale through the source that it adds to them.
    const bool is_ours = plan.op.harvested && file == own_file("python/opsbuild/_deepspeed/driver_error_name.cpp");
    if (!is_ours && (is_source || (!is_system && file.is_absolute()))) {
      inputs.sources[file.lexically_relative(plan.op.manifest.parent_path())] = entry.second;
    } else {
      inputs.system.insert(entry);
    }
  }
  return inputs;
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
                 "set abi = \"torch\", or use only torch/csrc/stable and torch/headeronly"};
}

// The symbol table names each of nvcc's temporary sources, as "tmpxft_<process id>_...cudafe1.cpp". Nothing reads
// those names, and they alone would make each build's bytes differ.
std::string without_process_ids(std::string library) {
  constexpr std::string_view kStart("\0tmpxft_", 8);
  constexpr size_t kDigits = 8;
  for (size_t at = library.find(kStart); at != std::string::npos; at = library.find(kStart, at + 1)) {
    const std::string_view name = library.c_str() + at + kStart.size();
    if (name.ends_with(".cudafe1.cpp")) library.replace(at + kStart.size(), kDigits, kDigits, '0');
  }
  return library;
}

class Admission {
 public:
  Admission(const Machine& machine, const fs::path& work, const Prefix& staged)
      : machine_(machine), work_(work), staged_(staged), system_(system_folders(machine)) {}

  void stage(Candidate& candidate) {
    const OpPlan& plan = *candidate.plan;
    const Op& op = plan.op;
    const std::string library = without_process_ids(read_file(work_ / plan.library));
    const Elf elf = parse_elf(library, Symbols::read);
    if (plan.abi == Abi::stable) candidate.failure = breach_of_stable_abi(elf);
    if (candidate.failure) return;

    const Inputs inputs = sort_inputs(candidate, system_);
    std::map<std::string, std::string> files = {{plan.library, library}, {"inputs.json", inputs_text(inputs)}};
    if (!op.check.empty()) files[kCheckCopy] = read_file(op.check);
    Strings hashes;
    for (const auto& [name, content] : files) append(hashes, {name, hash_text(content)});

    Record& record = candidate.record;
    record.name = op.name;
    record.version = op.version;
    record.abi = abi_name(plan.abi);
    record.module = plan.abi == Abi::python ? op.module : "";
    record.manifest = op.bundled || op.harvested ? "" : op.manifest.string();
    record.build = op.name + "-" + hash_words(hashes);
    record.library = plan.library;
    record.needs = needs_of(plan, elf);
    record.serves = what_it_serves(plan, inputs);
    if (!op.has_cuda_sources()) record.backends.emplace_back("cpu");
    if (!plan.archs.empty()) record.backends.emplace_back("cuda");
    record.cuda_left_out = op.cuda && plan.archs.empty();
    record.dependencies = elf.needed;
    for (const auto& [name, content] : files) write_file(staged_.folder(record) / name, content, Flush::to_disk);
    record.checksum = checksum_file(staged_.library(record)).value();
    if (!op.harvested) return;
    record.preloads = op.harvested->preloads;
    write_file(staged_.record_file(record), record_text(record));  // for the load tests of those that preload it
  }

  void load(const std::vector<Candidate*>& candidates, const Prefix& prefix, Trials& trials) const {
    std::vector<Trial> jobs;
    jobs.reserve(candidates.size());
    for (const Candidate* candidate : candidates)
      jobs.push_back(load_trial(candidate->record, {staged_, prefix}, machine_));
    const std::vector<TrialResult> results = trials.run(jobs);
    Strings provided;
    for (const fs::path& file : trials.loaded())
      provided.push_back(try_read_elf(file, Symbols::skip).value_or(Elf()).soname);
    for (size_t i = 0; i < jobs.size(); ++i) {
      Candidate& candidate = *candidates[i];
      Record& record = candidate.record;
      if (!results[i].ok) {
        const Origin origin = candidate.plan->op.harvested ? Origin::deepspeed : Origin::manifest;
        candidate.failure = trials.explain(jobs[i], results[i], origin);
        candidate.log += "load test:\n" + results[i].output + "\n";
        continue;
      }
      record.operators = results[i].operators;
      record.namespaces = results[i].namespaces;
      record.tested_on = {"cpu"};
      std::erase_if(record.dependencies, [&](const std::string& name) { return has_item(provided, name); });
    }
  }

  void check(const std::vector<Candidate*>& loaded, const Prefix& prefix) const {
    std::vector<Candidate*> candidates;
    std::vector<Trial> jobs;
    for (Candidate* candidate : loaded) {
      const Record& record = candidate->record;
      write_file(staged_.record_file(record), record_text(record));
      // A build for other GPUs than these cannot be run here.
      if (candidate->plan->op.check.empty() || misfit(record.needs, host_of(machine_), "")) continue;
      candidates.push_back(candidate);
      jobs.push_back({{}, "", candidate->plan->op.check, staged_.root().string() + ":" + prefix.root().string()});
    }
    if (jobs.empty()) return;
    print_progress(fmt::format("running the checks of {} op{}", jobs.size(), jobs.size() == 1 ? "" : "s"));
    const std::vector<TrialResult> results = Trials(machine_, work_).run(jobs);
    for (size_t i = 0; i < jobs.size(); ++i) {
      Candidate& candidate = *candidates[i];
      candidate.log += "check:\n" + results[i].output + "\n";
      if (!results[i].ok) candidate.failure = explain_check(jobs[i], results[i]);
      if (!candidate.plan->archs.empty()) append(candidate.record.tested_on, results[i].gpus);
    }
  }

 private:
  Needs needs_of(const OpPlan& plan, const Elf& elf) {
    if (!features_.contains(plan.cpu_flags)) {
      features_[plan.cpu_flags] = probe_cpu_features(machine_.compiler, plan.cpu_flags, work_);
    }
    Needs needs;
    needs.family = elf.family;
    needs.cpu_features = features_[plan.cpu_flags];
    needs.glibc = highest_version(elf.needed_versions, "GLIBC_");
    needs.glibcxx = highest_version(elf.needed_versions, "GLIBCXX_");
    if (plan.abi == Abi::stable) {
      needs.min_torch = plan.op.min_torch;
    } else {
      needs.torch = machine_.torch.version;
      needs.torch_build = machine_.torch.build_id;
    }
    // Whatever its `abi`, a library that calls into Python is tied to that Python.
    if (plan.abi == Abi::python || std::ranges::any_of(elf.undefined, is_python_symbol)) {
      needs.python = Version(machine_.python.version).two_parts();
    }
    if (!plan.archs.empty()) needs.cuda = machine_.toolkit.version;
    if (plan.has_gpu_code()) needs.gpu_archs = arch_texts(plan.archs);
    if (plan.op.harvested) {
      needs.deepspeed = plan.op.version;
      needs.accelerator = plan.op.harvested->accelerator;
      needs.without_bf16 = plan.op.harvested->without_bf16;
    }
    return needs;
  }

  const Machine& machine_;
  const fs::path& work_;
  const Prefix& staged_;
  Paths system_;
  std::map<Strings, Strings> features_;
};

std::vector<Candidate*> still_standing(std::vector<Candidate>& candidates) {
  std::vector<Candidate*> standing;
  for (Candidate& candidate : candidates) {
    if (!candidate.failure) standing.push_back(&candidate);
  }
  return standing;
}

}  // namespace

void admit_candidates(std::vector<Candidate>& candidates, const Machine& machine, const fs::path& work,
                      const Prefix& staged, const Prefix& prefix, Trials& load_tests) {
  Admission admission(machine, work, staged);
  for (Candidate* candidate : still_standing(candidates)) {
    try {
      admission.stage(*candidate);
    } catch (const ElfError& error) {
      candidate->failure = {fmt::format("what the linker wrote {}", error.what()), "check CXX and the op's link_flags"};
    } catch (const fs::filesystem_error& error) {
      candidate->failure = file_problem(error);
    }
  }
  if (const size_t count = still_standing(candidates).size(); count > 0) {
    print_progress(fmt::format("load-testing {} op{}", count, count == 1 ? "" : "s"));
  }
  admission.load(still_standing(candidates), prefix, load_tests);
  if (!machine.driver.gpus.empty() && !machine.python.executable.empty())
    admission.check(still_standing(candidates), prefix);
}

std::optional<Record> current_record(const OpPlan& plan, const Prefix& prefix, FileHashes& hashes) {
  const fs::path base = plan.op.manifest.parent_path();
  const auto same_source = [&](const auto& entry) {
    return hashes.of((base / entry.first).lexically_normal()) == entry.second;
  };
  for (const Record& record : prefix.read_records(plan.op.name).records) {
    const std::optional<Inputs> inputs = read_inputs(prefix.folder(record));
    const bool current = inputs && inputs->recipe == plan.recipe && std::ranges::all_of(inputs->sources, same_source) &&
                         hashes.unchanged(inputs->system) && prefix.damage(record).empty() &&
                         hash_file(prefix.folder(record) / kCheckCopy) == hashes.of(plan.op.check);
    if (current) return record;
  }
  return std::nullopt;
}

}  // namespace opsbuild
