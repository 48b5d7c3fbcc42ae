// Reads from torch's files what others import torch to ask, in milliseconds and from a torch that does not import.
#pragma once

#include "model/machine.hpp"
#include "support/torch_note.hpp"

namespace opsbuild {

// Completes a Torch whose root, version, cuda and hip came from version.py.
void read_torch_files(Torch& torch, const Python& python);

// A libtorch folder, with include/ and lib/.
Torch read_libtorch(const fs::path& root);

// Where torch keeps the library `name`; empty if it has none.
fs::path torch_library(const Torch& torch, const std::string& name);

// What a library that is built against this torch says of it.
inline TorchNote note_of(const Torch& torch) {
  return {.version = torch.version, .build_id = torch.build_id, .cuda = torch.cuda, .cxx11_abi = torch.cxx11_abi};
}

}  // namespace opsbuild
