// The cores and memory that this process may really use, inside a container too.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

// `root` is "/", or a folder with its own proc/ and sys/.
Resources probe_resources(const fs::path& root = "/");

}  // namespace opsbuild
