// Whether a build was made from today's inputs. `build`, `report`, `verify` and `pack` all ask here, and
// nowhere else. The hook's _serving/lookups.py is the one such judgement in Python.
//
// A machine that only runs an op may lack its sources, its headers and its variables. So what is merely missing does
// not count, unless a build here would go on without it and make other code.
#pragma once

#include <string>

#include "model/op.hpp"
#include "prefix/inputs.hpp"

namespace opsbuild {

// What a build is compared with. Whatever is null is not compared.
struct Today {
  fs::path root;                         // where the op's files lie now
  fs::path manifest;                     // for messages
  const Op* op = nullptr;                // its entry there
  const Variables* variables = nullptr;  // the environment's
  bool is_for_a_build = false;           // then every input must be here as it was, the system's too
};

// Why the build in `folder` is stale, as a clause; empty if it is not.
std::string why_stale(const fs::path& folder, const Inputs& inputs, const Today& today, FileHashes& hashes);

// Whether all the files of its own that the build read are here, as it read them.
bool has_every_source(const Inputs& inputs, const Today& today, FileHashes& hashes);

}  // namespace opsbuild
