#include "machine/resources.hpp"

#include <sched.h>
#include <sys/statvfs.h>

#include <cmath>
#include <map>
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

// What the kernel cannot give back when the group reaches its limit: all that the group is charged for, less its cache
// of files on disk and the kernel's own caches. Shared memory and files in a tmpfs are part of `file` and `cache` in
// memory.stat, but not of the two lists of file pages, and neither are locked pages. Swap does not count as room, since
// a compiler that is swapped out gets nowhere.
double held_bytes(const fs::path& group) {
  std::map<std::string, double> stat;
  for (const std::string& line : split(try_read_file(group / "memory.stat").value_or(""), "\n")) {
    const Strings words = split(line, " ");
    if (words.size() == 2) stat[words[0]] = std::strtod(words[1].c_str(), nullptr);
  }
  // Only in version 1 do the plain names leave out the groups below this one.
  const bool is_version_1 = is_file(group / "memory.limit_in_bytes");
  const std::string all = is_version_1 ? "total_" : "";
  const double of_programs = stat[is_version_1 ? "total_rss" : "anon"] + stat[all + "shmem"];
  if (!stat.contains(all + "inactive_file")) return of_programs;  // a sandbox may imitate only some of the numbers
  const double charged = number_in(group / (is_version_1 ? "memory.usage_in_bytes" : "memory.current")).value_or(0);
  // Version 1 does not say how much of the kernel's memory is cache. Most of it is, wherever it is large.
  const double kernels_caches =
      is_version_1 ? number_in(group / "memory.kmem.usage_in_bytes").value_or(0) : stat["slab_reclaimable"];
  return std::max(of_programs, charged - stat[all + "active_file"] - stat[all + "inactive_file"] - kernels_caches);
}

}  // namespace

Resources probe_resources(const fs::path& root) {
  cpu_set_t allowed;
  const bool has_mask = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  double cores = has_mask ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
  // The kernel leaves shared memory out of this number itself.
  double memory_bytes = 1024 * number_in(root / "proc/meminfo", "^MemAvailable: *([0-9]+)").value_or(4 << 20);

  for (const fs::path& group : cgroup_folders(root)) {
    const auto limit_cores = [&](std::optional<double> quota, std::optional<double> period) {
      if (quota && period > 0) cores = std::min(cores, std::ceil(*quota / *period));
    };
    limit_cores(number_in(group / "cpu.max"), number_in(group / "cpu.max", " ([0-9]+)$"));
    limit_cores(number_in(group / "cpu.cfs_quota_us"), number_in(group / "cpu.cfs_period_us"));
    // The last is version 1's lowest limit of any group above, which a container cannot see for itself.
    for (const std::optional<double> limit :
         {number_in(group / "memory.max"), number_in(group / "memory.high"), number_in(group / "memory.limit_in_bytes"),
          number_in(group / "memory.stat", "^hierarchical_memory_limit ([0-9]+)")}) {
      if (limit) memory_bytes = std::min(memory_bytes, *limit - held_bytes(group));
    }
  }

  Resources resources;
  resources.cores = std::max(1, static_cast<int>(cores));
  resources.memory_bytes = static_cast<uint64_t>(std::max(0.0, memory_bytes));
  struct statvfs shared {};
  if (statvfs("/dev/shm", &shared) == 0) resources.shared_memory_bytes = uint64_t{shared.f_blocks} * shared.f_frsize;
  return resources;
}

}  // namespace opsbuild
