#include "machine/resources.hpp"

#include "testing.hpp"

namespace opsbuild {
namespace {

Resources resources_with(const std::map<std::string, std::string>& files) {
  const ScratchFolder root(temporary_root());
  write_file(root.path() / "proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
  for (const auto& file : files) write_file(root.path() / file.first, file.second);
  return probe_resources(root.path());
}

}  // namespace

TEST_CASE("out-of-memory: a limit on any cgroup above ours counts") {
  CHECK(resources_with({}).memory_bytes == uint64_t{8000} * 1024);
  const Resources version_2 = resources_with({{"proc/self/cgroup", "0::/job/step\n"},
                                              {"sys/fs/cgroup/job/cpu.max", "50000 100000\n"},
                                              {"sys/fs/cgroup/job/memory.max", "5000\n"},
                                              {"sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 3000\n"},
                                              {"sys/fs/cgroup/job/step/cpu.max", "max 100000\n"},
                                              {"sys/fs/cgroup/job/step/memory.max", "max\n"}});
  CHECK((version_2.cores == 1 && version_2.memory_bytes == 4000));
  const Resources version_1 = resources_with({{"proc/self/cgroup", "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n"},
                                              {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n"},
                                              {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                                              {"sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"}});
  CHECK((version_1.cores == 1 && version_1.memory_bytes == 7000));
}

TEST_CASE("out-of-memory: only the caches of a cgroup count as free") {
  const auto free_in_version_2 = [](const std::string& stat) {
    return resources_with({{"proc/self/cgroup", "0::/pod/job\n"},
                           {"sys/fs/cgroup/pod/memory.max", "10000\n"},
                           {"sys/fs/cgroup/pod/memory.current", "9000\n"},
                           {"sys/fs/cgroup/pod/memory.stat", stat},
                           {"sys/fs/cgroup/pod/job/memory.high", "8000\n"},
                           {"sys/fs/cgroup/pod/job/memory.stat", "anon 100\n"}})
        .memory_bytes;
  };
  CHECK(free_in_version_2("anon 1000\nfile 8000\nshmem 0\nactive_file 5000\ninactive_file 3000\n") == 7900);
  CHECK(free_in_version_2("anon 1000\nfile 8000\nshmem 6000\nactive_file 1500\ninactive_file 500\n") == 3000);
  // Locked pages and page tables, which have no line in common.
  CHECK(free_in_version_2("anon 1000\nfile 4000\nunevictable 3000\ninactive_file 1000\nslab_reclaimable 500\n") ==
        2500);
  CHECK(free_in_version_2("anon 1000\nshmem 6000\n") == 3000);
  CHECK(free_in_version_2("anon 7000\nshmem 6000\n") == 0);

  const auto free_in_version_1 = [](const std::string& more) {
    return resources_with({{"proc/self/cgroup", "4:memory:/\n"},
                           {"sys/fs/cgroup/memory/memory.limit_in_bytes", "10000\n"},
                           {"sys/fs/cgroup/memory/memory.usage_in_bytes", "9000\n"},
                           {"sys/fs/cgroup/memory/memory.kmem.usage_in_bytes", "500\n"},
                           {"sys/fs/cgroup/memory/memory.stat", "shmem 0\ninactive_file 9\ntotal_rss 1000\n" + more}})
        .memory_bytes;
  };
  CHECK(free_in_version_1("total_shmem 6000\ntotal_inactive_file 1000\ntotal_active_file 500\n") == 3000);
  CHECK(free_in_version_1("total_inactive_file 1500\n") == 3000);  // an old kernel has no line for shared memory
  CHECK(free_in_version_1("hierarchical_memory_limit 5000\n") == 4000);
}

}  // namespace opsbuild
