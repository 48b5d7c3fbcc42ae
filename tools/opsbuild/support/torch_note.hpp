// The note in which a library says which torch it was built against.
//
// A library may find all its symbols in another torch and still be wrong there, because its inline code has the layouts
// of the headers that it was compiled with. Nothing that a linker writes names those.
//
// The note is an ELF note, owned by "opsbuild", in a section `.note.opsbuild.torch`. Its text is a JSON object. It is
// added after the link, in a section that is never loaded, so the commands, the code and the build id stay as they are.
// GNU strip and patchelf keep it. `llvm-strip --strip-all` drops it, as it does every such section.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace opsbuild {

// It tells what the headers were, and not that the library uses them: one that keeps to torch's stable ABI, or calls
// nothing of torch's, works with other versions too.
struct TorchNote {
  std::string version;   // as torch.__version__
  std::string build_id;  // of libtorch_cpu.so
  std::string cuda;      // empty for a CPU-only torch
  bool cxx11_abi = true;

  bool operator==(const TorchNote&) const = default;
};

// Replaces any earlier note. What is not a 64-bit ELF file with a table of sections is returned as it is.
std::string with_torch_note(std::string library, const TorchNote& note);

// Empty if there is no note, or a damaged one. Any bytes are safe input, and only the note and the table are touched.
std::optional<TorchNote> torch_note_in(std::string_view library);

}  // namespace opsbuild
