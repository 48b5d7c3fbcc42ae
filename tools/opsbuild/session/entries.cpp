#include "session/entries.hpp"

#include "machine/compiler.hpp"
#include "prefix/entry_upkeep.hpp"
#include "support/process.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

Needs needs_of_entry(const protocol::PublishEntry& request, const Machine& machine) {
  Needs needs;
  needs.family = machine.cpu.family;
  needs.cpu_features = request.cpu_features;
  needs.gpu_archs = request.gpu_archs;
  if (request.needs_torch) {
    needs.torch = machine.torch.version;
    needs.torch_build = machine.torch.build_id;
  }
  if (request.needs_python) {
    needs.python = Version(machine.python.version).two_parts();
    needs.abiflags = machine.python.abiflags;
  }
  Elf all;
  GpuFiles gpu_files;
  for (const std::string& name : request.files) {
    const fs::path file = fs::path(request.folder) / name;
    const std::optional<Elf> library = try_read_elf(file, Symbols::skip);
    if (!library) continue;
    for (const auto& [needed, versions] : library->needed_versions) {
      for (const std::string& version : versions) append_new(all.needed_versions[needed], version);
    }
    append(gpu_files, with_intents(try_read_fatbins(file), {}));
  }
  needs.glibc = highest_needed_version(all, "GLIBC_");
  needs.glibcxx = highest_needed_version(all, "GLIBCXX_");
  needs.versions = all.needed_versions;
  if (!has_loadable_code(gpu_files)) return needs;
  const ServedGpus served = served_gpus(gpu_files, archs_in(gpu_files), machine.torch.cuda);
  if (served.archs.empty())
    throw Error({"no GPU has code in all of its files", "compile them for the same GPUs", Kind::arch_not_built});
  needs.gpu_archs = arch_texts(served.archs);
  needs.ptx_only = arch_texts(served.ptx_only);
  needs.cuda = machine.toolkit.version.empty() ? machine.torch.cuda : machine.toolkit.version;
  return needs;
}

}  // namespace

void publish_tools_files(const protocol::PublishEntry& request, Worker& worker) {
  const Prefix prefix = worker.prefix().prefix;
  require_usable(prefix);
  const protocol::Release& tool = request.tool;
  EntryRecord record{.tool = {tool.package, tool.release, tool.file, tool.checksum},
                     .needs = needs_of_entry(request, worker.machine()),
                     .files = {},
                     .notes = request.notes,
                     .command = request.command,
                     .is_incidental = request.is_incidental};
  for (const std::string& name : request.files) record.files[name] = {};
  const bool is_new = publish_entry(request.group, request.key, record, request.folder, prefix);
  if (!request.is_incidental)
    worker.note({is_new ? protocol::Happening::recorded : protocol::Happening::served, request.group, request.key});
}

protocol::CpuFeatures read_cpu_features(const protocol::ReadCpuFeatures& request, const Worker& worker) {
  Compiler compiler;
  compiler.path = find_program(request.words.at(0));
  const ScratchFolder scratch(worker.session.folder());
  return {probe_cpu_features(compiler, {request.words.begin() + 1, request.words.end()}, scratch.path())};
}

}  // namespace opsbuild
