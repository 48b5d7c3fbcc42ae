#include "session/torches.hpp"

#include <fmt/format.h>

#include "machine/platform.hpp"
#include "support/elf.hpp"

namespace opsbuild {
namespace {

using protocol::UsedTorch;

UsedTorch torch_now_in(const fs::path& root) {
  const auto version = search("^__version__ *= *['\"]([^'\"]+)", try_read_file(root / "version.py").value_or(""));
  return {root, version ? (*version)[1] : "",
          try_read_elf(root / "lib/libtorch_cpu.so", Symbols::skip).value_or(Elf()).build_id};
}

bool is_same_torch(const UsedTorch& used, const UsedTorch& other) {
  return used.version == other.version && (used.build_id.empty() || used.build_id == other.build_id);
}

}  // namespace

void judge_torches(const Platform& start, Tally& tally) {
  if (tally.torches.empty()) return;
  const std::string python = start.python.executable;
  const Torch found = probe_platform({python, ""}).torch;
  const UsedTorch users{found.root, found.version, found.build_id};
  for (const auto& [name, used] : tally.torches) {
    const bool was_users = used.root == start.torch.root || used.root == users.root;
    const UsedTorch now = was_users ? users : torch_now_in(used.root);
    const bool was_temporary = !was_users && now.version.empty();
    if (!was_temporary && !is_same_torch(used, now)) {
      const std::string other = now.version.empty()           ? "nothing"
                                : now.version == used.version ? "another build of that version"
                                                              : now.version;
      tally.replaced_torch = {
          fmt::format("the command has replaced torch {}, which the extensions were built against, with {}",
                      used.version, other),
          "build them again with `--force-reinstall --no-deps`, or put that torch back", Kind::torch_changed};
    } else if (!is_same_torch(used, users)) {
      const Problem problem{fmt::format("an extension was built against torch {} in {}, and not against the {} of {}",
                                        used.version, used.root, users.version, python),
                            was_temporary ? "turn the installer's build isolation off, so that it builds with yours"
                                          : "if that is meant, name that environment with --python",
                            Kind::torch_changed};
      append_new(was_temporary ? tally.defects : tally.warnings, problem);
    }
  }
}

}  // namespace opsbuild
