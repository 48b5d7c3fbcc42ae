#include "build/serves.hpp"

#include <fmt/format.h>

namespace opsbuild {
namespace {

// A file that was saved since it was compiled gets a checksum that nothing has.
std::string checksum_as_compiled(const fs::path& file, const std::string& compiled_hash) {
  const std::optional<Checksum> sum = checksum_file(file);
  return sum && hash_file(file) == compiled_hash ? fmt::format("{}:{:08x}", sum->size_bytes, sum->crc32) : "changed";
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

}  // namespace

std::optional<Serves> what_it_serves(const OpPlan& plan, const Inputs& inputs) {
  const Op& op = plan.op;
  if (op.jit_name.empty() && !op.harvested) return std::nullopt;
  const Settings settings = plan.settings();
  const fs::path base = op.manifest.parent_path();
  Serves serves;
  serves.name = op.jit_name;
  serves.folder = op.harvested ? base : fs::path(settings.sources.front()).lexically_normal().parent_path();
  std::map<fs::path, std::string> checksums;
  for (const auto& [source, hash] : inputs.sources) {
    const fs::path file = (base / source).lexically_normal();
    checksums[file] = checksum_as_compiled(file, hash);
  }
  if (!op.harvested) {
    for (const std::string& source : settings.sources) {
      const auto entry = checksums.extract(fs::path(source).lexically_normal());
      serves.sources.push_back(entry ? entry.mapped() : "changed");
      serves.source_folders.push_back(
          fs::path(source).lexically_normal().parent_path().lexically_relative(serves.folder));
    }
    for (const auto& [file, checksum] : checksums) {
      const std::string name =
          file.extension() == ".a" ? file.filename().string() : included_as(file, settings.include_dirs);
      if (!name.empty()) serves.included[name] = checksum;
    }
    serves.cxx_flags = followed_by(settings.cxx_flags, "-D", settings.defines);
    if (plan.has_gpu_code()) serves.nvcc_flags = followed_by(settings.nvcc_flags, "-D", settings.defines);
    serves.link_flags = followed_by(settings.link_flags, "-l", settings.libraries);
  }
  for (const auto& [file, checksum] : checksums) serves.files[file.lexically_relative(serves.folder)] = checksum;
  return serves;
}

}  // namespace opsbuild
