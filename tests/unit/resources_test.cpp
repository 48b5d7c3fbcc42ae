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

}  // namespace opsbuild
