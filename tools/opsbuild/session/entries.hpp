// Publishes what another tool has compiled in a job.
#pragma once

#include "session/worker.hpp"

namespace opsbuild {

void publish_tools_files(const protocol::PublishEntry& request, Worker& worker);

protocol::CpuFeatures read_cpu_features(const protocol::ReadCpuFeatures& request, const Worker& worker);

}  // namespace opsbuild
