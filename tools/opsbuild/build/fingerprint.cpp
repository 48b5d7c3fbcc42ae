#include "build/fingerprint.hpp"

#include <fmt/format.h>

#include "machine/search_path.hpp"

namespace opsbuild {
namespace {

// A file that was saved since it was compiled gets a checksum that nothing has.
std::string checksum_as_compiled(const fs::path& file, const std::string& compiled_hash) {
  const std::optional<Checksum> sum = checksum_file(file);
  return sum && hash_file(file) == compiled_hash ? sum->text() : "changed";
}

// The name under which `#include` finds the file in these folders; empty if it does not.
std::string included_as(const fs::path& file, const Strings& include_dirs) {
  for (const std::string& folder : include_dirs) {
    if (!is_within(file, folder)) continue;
    const fs::path name = file.lexically_relative(folder);
    const auto first = std::ranges::find_if(include_dirs, [&](const std::string& f) { return is_file(f / name); });
    if (first != include_dirs.end() && *first == folder) return name;
  }
  return "";
}

Strings followed_by(Strings flags, const std::string& option, const Strings& values) {
  for (const std::string& value : values) flags.push_back(option + value);
  return flags;
}

// Environments such as conda's set many flags for every build, so a macro counts only if the op's own files have its
// name.
void note_variables(const Variables& variables, const Snapshot& own_files, Lookups& lookups) {
  const auto is_mentioned = [&](const std::string& macro) {
    return std::ranges::any_of(own_files, [&](const auto& file) {
      return is_content_hash(file.second) && has_text(try_read_file(file.first).value_or(""), macro);
    });
  };
  for (const auto& [name, words] : variables) {
    for (size_t i = 0; i < words.size(); ++i) {
      const std::string& word = words[i];
      if (const auto at = folder_in_flag(word, i == 0 ? "" : words[i - 1]))
        lookups.variable_folders.push_back(tidied(word.substr(*at)));
      if (name != "CXXFLAGS" || (!word.starts_with("-D") && !word.starts_with("-U") && word != "-include")) continue;
      const std::string value =
          (word.size() == 2 || word == "-include") && i + 1 < words.size() ? words[i + 1] : word.substr(2);
      if (word == "-include" || is_mentioned(value.substr(0, value.find_first_of("=(")))) {
        lookups.variable_flags.push_back(word == "-include" ? fmt::format("{} {}", word, value)
                                                            : word.substr(0, 2) + value);
      }
    }
  }
}

}  // namespace

std::optional<Fingerprint> fingerprint_of(const OpPlan& plan, const Inputs& inputs) {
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
    for (const auto& [file, checksum] : checksums) {
      const std::string name =
          file.extension() == ".a" ? file.filename().string() : included_as(file, settings.include_dirs);
      if (!name.empty()) fingerprint.included[name] = checksum;
    }
    fingerprint.cxx_flags = followed_by(settings.cxx_flags, "-D", settings.defines);
    if (plan.has_gpu_code()) fingerprint.nvcc_flags = followed_by(settings.nvcc_flags, "-D", settings.defines);
    fingerprint.link_flags = followed_by(settings.link_flags, "-l", settings.libraries);
  }
  for (const auto& [file, checksum] : checksums)
    fingerprint.files[file.lexically_relative(fingerprint.folder)] = checksum;
  return fingerprint;
}

Lookups completed_lookups(Lookups lookups, const OpPlan& plan, const Snapshot& own_files, const Variables& variables) {
  const Settings settings = plan.settings();
  lookups.base = plan.op.root;
  for (const std::string& source : settings.sources) lookups.sources.push_back(tidied(source));
  for (const Strings& folders : {settings.include_dirs, library_folders(settings.link_flags)}) {
    for (const std::string& folder : folders) lookups.named_folders.push_back(tidied(folder));
  }
  if (!plan.op.is_served()) return lookups;
  for (const Lookup& lookup : lookups.own) {
    const auto file = own_files.find(lookup.found);
    if (file == own_files.end() || file->second == kPresent || lookups.checksums.contains(lookup.found)) continue;
    lookups.checksums[lookup.found] =
        is_content_hash(file->second) ? checksum_as_compiled(lookup.found, file->second) : file->second;
  }
  if (!plan.op.is_served_to_package) note_variables(variables, own_files, lookups);
  return lookups;
}

}  // namespace opsbuild
