#include "build/fingerprint.hpp"

namespace opsbuild {
namespace {

// A file that was saved since it was compiled gets a checksum that nothing has.
std::string checksum_as_compiled(const fs::path& file, const std::string& compiled_hash) {
  const std::optional<Checksum> sum = checksum_file(file);
  return sum && hash_file(file) == compiled_hash ? sum->text() : "changed";
}

Strings followed_by(Strings flags, const std::string& option, const Strings& values) {
  for (const std::string& value : values) flags.push_back(option + value);
  return flags;
}

void describe_call(const OpPlan& plan, const Inputs& inputs, const Machine& machine, Fingerprint& fingerprint) {
  const Op& op = plan.op;
  const Settings settings = plan.settings();
  fingerprint.cxx_flags = followed_by(settings.cxx_flags, "-D", settings.defines);
  if (plan.has_gpu_code()) fingerprint.nvcc_flags = followed_by(settings.nvcc_flags, "-D", settings.defines);
  fingerprint.link_flags = followed_by(settings.link_flags, "-l", settings.libraries);

  const auto uses_name = [](const std::string& text) { return has_text(text, "TORCH_EXTENSION_NAME"); };
  const auto file_uses_name = [&](const auto& file) {
    return is_content_hash(file.second) && uses_name(try_read_file(placed_at(op.root, file.first)).value_or(""));
  };
  const bool is_used = uses_name(join(fingerprint.cxx_flags, " ") + join(fingerprint.nvcc_flags, " ")) ||
                       std::ranges::any_of(inputs.sources, file_uses_name);
  fingerprint.extension_name = is_used ? op.extension_name() : "-";
  fingerprint.compiler = {machine.compiler.torchs_choice};
  append(fingerprint.compiler, machine.compiler.arguments);
  for (const char* name : {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"}) {
    if (plan.has_gpu_code() && machine.variables.contains(name))
      append(fingerprint.nvcc_variables, machine.variables.at(name));
  }
  fingerprint.call = op.call.key;
  fingerprint.search = op.call.search_key;
}

// The folders that _jit/call.py takes from a call's own flags.
Strings named_folders(const Settings& settings) {
  constexpr Roles kNamed = {Role::include_folder, Role::system_folder, Role::library_folder};
  Strings folders = settings.include_dirs;
  append(folders, Invocation(Dialect::cc, settings.cxx_flags).values(kNamed));
  append(folders, Invocation(Dialect::nvcc, settings.nvcc_flags).values(kNamed));
  append(folders, Invocation(Dialect::cc, settings.link_flags).values(kNamed));
  return folders;
}

}  // namespace

std::optional<Fingerprint> fingerprint_of(const OpPlan& plan, const Inputs& inputs, const Machine& machine) {
  const Op& op = plan.op;
  if (!op.is_served()) return std::nullopt;
  const Settings settings = plan.settings();
  const fs::path& base = op.root;
  Fingerprint fingerprint;
  fingerprint.name = op.jit_name;
  fingerprint.folder =
      op.is_served_to_package ? base : fs::path(settings.sources.front()).lexically_normal().parent_path();
  std::map<fs::path, std::string> checksums;
  for (const auto& [source, hash] : inputs.sources) {
    if (is_content_hash(hash)) checksums[placed_at(base, source)] = checksum_as_compiled(placed_at(base, source), hash);
  }
  if (!op.is_served_to_package) {
    for (const std::string& source : settings.sources) {
      const auto entry = checksums.extract(tidied(source));
      fingerprint.sources.push_back(entry ? entry.mapped() : "changed");
      fingerprint.source_folders.push_back(
          fs::path(source).lexically_normal().parent_path().lexically_relative(fingerprint.folder));
    }
    describe_call(plan, inputs, machine, fingerprint);
  }
  for (const auto& [file, checksum] : checksums)
    fingerprint.files[file.lexically_relative(fingerprint.folder)] = checksum;
  return fingerprint;
}

void add_checksums(Lookups& lookups, const Snapshot& own_files) {
  for (const Lookup& lookup : lookups.own) {
    const auto file = own_files.find(lookup.found);
    if (file == own_files.end() || file->second == kPresent || lookups.checksums.contains(lookup.found)) continue;
    lookups.checksums[lookup.found] =
        is_content_hash(file->second) ? checksum_as_compiled(lookup.found, file->second) : file->second;
  }
}

Lookups completed_lookups(Lookups lookups, const OpPlan& plan, const Snapshot& own_files, const Variables& variables) {
  const Settings settings = plan.settings();
  lookups.base = plan.op.root;
  for (const std::string& source : settings.sources) lookups.sources.push_back(tidied(source));
  for (const std::string& folder : named_folders(settings)) lookups.named_folders.push_back(tidied(folder));
  for (Lookup& lookup : lookups.own) {
    if (plan.op.call.key.empty()) lookup.folders.clear();
  }
  if (!plan.op.is_served()) return lookups;
  add_checksums(lookups, own_files);
  for (const auto& [name, words] : plan.op.is_call() ? variables : Variables()) {
    for (const std::string& folder : Invocation(dialect_of_variable(name), words).values(kSearchFolders))
      lookups.variable_folders.push_back(tidied(folder));
  }
  return lookups;
}

}  // namespace opsbuild
