#include "compile/experience.hpp"

#include "support/json.hpp"

namespace opsbuild {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Experience, peak_bytes, seconds, needs_full_headers)

namespace {

fs::path experience_file(const fs::path& build_dir, const Compile& compile) {
  const fs::path source = compile.source;
  return build_dir / "objects" /
         (object_name(source, {compile.owner, source.lexically_relative(compile.root)}) + ".experience");
}

}  // namespace

Experience recall_experience(const fs::path& build_dir, const Compile& compile) {
  return read_as<Experience>(experience_file(build_dir, compile)).value_or(Experience());
}

void keep_experience(const fs::path& build_dir, const Compile& compile, const Experience& experience) {
  try {
    replace_file(experience_file(build_dir, compile), stored_text(experience));
  } catch (const fs::filesystem_error&) {
    // The next build guesses again.
  }
}

}  // namespace opsbuild
