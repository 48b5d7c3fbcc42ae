// Publishes what another tool has compiled in a job.
#pragma once

#include "session/worker.hpp"

namespace opsbuild {

void publish_tools_files(const protocol::PublishEntry& request, Worker& worker);

}  // namespace opsbuild
