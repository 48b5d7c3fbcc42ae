// `doctor --fix`: takes the broken packages one by one, and says what has become of each.
#pragma once

#include "cli/options.hpp"
#include "packages/verdict.hpp"

namespace opsbuild {

// Clears away what a killed repair has left. Call it before the packages are judged.
void finish_killed_repairs(const Python& python);

// Both print an error for each package that stays broken. The first only prints what the second would do.
Exit show_repairs(const PackageVerdicts& verdicts, const Options& options, const Platform& platform, const Host& host);
Exit repair_packages(const PackageVerdicts& verdicts, const Options& options, const Platform& platform,
                     const Host& host);

}  // namespace opsbuild
