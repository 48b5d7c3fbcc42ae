// What earlier builds have learnt about compiling each file. It only saves time, so it need not be up to date.
#pragma once

#include "inputs/observer.hpp"
#include "model/commands.hpp"

namespace opsbuild {

struct Experience {
  uint64_t peak_bytes = 0;  // of each of its compilers; 0 if it was never measured
  double seconds = 0;
  std::string needs_full_headers = {};  // the release of opsbuild whose lean compile has failed
  std::string needs_all_bodies = {};    // the release whose guess of the bodies that run was wrong
};

// A file is known by its name and its owner's, so that what was learnt holds in other folders and with other flags.
Experience recall_experience(const fs::path& build_dir, const Compile& compile);
void keep_experience(const fs::path& build_dir, const Compile& compile, const Experience& experience);

// For a file that has never been timed. It is good enough only to tell which of two files to start first.
double guess_seconds(const Compile& compile, const Observer& observer);

}  // namespace opsbuild
