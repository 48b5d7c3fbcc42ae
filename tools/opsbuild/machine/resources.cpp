#include "machine/resources.hpp"

#include <sched.h>
#include <sys/statvfs.h>

#include <cmath>
#include <thread>

namespace opsbuild {
namespace {

// The pattern's one group, as a number. No match, as for "max" and -1, is no limit.
std::optional<double> number_in(const fs::path& file, const char* pattern = "^([0-9]+)") {
  const std::optional<Strings> match = search(pattern, try_read_file(file).value_or(""));
  return match ? std::optional(std::strtod((*match)[1].c_str(), nullptr)) : std::nullopt;
}

// Our cgroup and each above it, since any of them may hold the limit. A container sees its own as the top.
Paths cgroup_folders(const fs::path& root) {
  Paths folders;
  for (const std::string& line : split(try_read_file(root / "proc/self/cgroup").value_or(""), "\n")) {
    const std::optional<Strings> fields = search("^[0-9]+:([^:]*):/(.*)$", line);
    if (!fields) continue;
    fs::path folder = root / "sys/fs/cgroup" / (*fields)[1];
    folders.push_back(folder);
    for (const fs::path& part : fs::path((*fields)[2])) folders.push_back(folder /= part);
  }
  return folders;
}

}  // namespace

Resources probe_resources(const fs::path& root) {
  cpu_set_t allowed;
  const bool has_mask = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  double cores = has_mask ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
  double memory_bytes = 1024 * number_in(root / "proc/meminfo", "^MemAvailable: *([0-9]+)").value_or(4 << 20);

  for (const fs::path& group : cgroup_folders(root)) {
    const auto limit_cores = [&](std::optional<double> quota, std::optional<double> period) {
      if (quota && period > 0) cores = std::min(cores, std::ceil(*quota / *period));
    };
    limit_cores(number_in(group / "cpu.max"), number_in(group / "cpu.max", " ([0-9]+)$"));
    limit_cores(number_in(group / "cpu.cfs_quota_us"), number_in(group / "cpu.cfs_period_us"));
    // Page cache counts as usage but is given back on demand, so only anonymous memory is taken off.
    const auto limit_memory = [&](const char* file, const char* used) {
      const std::optional<double> limit = number_in(group / file);
      if (limit) memory_bytes = std::min(memory_bytes, *limit - number_in(group / "memory.stat", used).value_or(0));
    };
    limit_memory("memory.max", "^anon ([0-9]+)");
    limit_memory("memory.high", "^anon ([0-9]+)");
    limit_memory("memory.limit_in_bytes", "^total_rss ([0-9]+)");
  }

  Resources resources;
  resources.cores = std::max(1, static_cast<int>(cores));
  resources.memory_bytes = static_cast<uint64_t>(std::max(0.0, memory_bytes));
  struct statvfs shared {};
  if (statvfs("/dev/shm", &shared) == 0) resources.shared_memory_bytes = uint64_t{shared.f_blocks} * shared.f_frsize;
  return resources;
}

}  // namespace opsbuild
