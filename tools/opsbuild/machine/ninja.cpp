#include "machine/ninja.hpp"

#include <fmt/format.h>

#include "support/installation.hpp"
#include "support/process.hpp"

namespace opsbuild {

Ninja probe_ninja(const Python& python, const fs::path& scratch) {
  write_file(scratch / "build.ninja", "rule write\n  command = : > $out\nbuild written: write\n");
  Paths folders;
  if (!python.executable.empty()) folders.push_back(python.executable.parent_path());
  append_new(folders, own_program().parent_path());
  for (const fs::path& folder : variable_paths("PATH")) append_new(folders, folder);

  Strings faults;
  for (const fs::path& folder : folders) {
    for (const char* name : {"ninja", "ninja-build"}) {
      const fs::path ninja = folder / name;
      if (!is_program(ninja)) continue;
      fs::remove(scratch / "written");
      const Outcome outcome = run({{ninja}, scratch});
      if (outcome.ok() && is_file(scratch / "written")) return {ninja, std::nullopt};
      faults.push_back(ninja.string() + " " +
                       (outcome.ok() ? "exited with status 0 but built nothing" : outcome.summary()));
    }
  }
  if (faults.empty()) {
    return {{},
            Problem{"ninja was not found beside Python, beside opsbuild or on PATH",
                    "install it with `pip install ninja`", Kind::ninja_missing}};
  }
  return {{},
          Problem{"no ninja here works:\n  " + join(faults, "\n  "),
                  "reinstall it with `pip install --force-reinstall ninja`", Kind::ninja_broken}};
}

}  // namespace opsbuild
