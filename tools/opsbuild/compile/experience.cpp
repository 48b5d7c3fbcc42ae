#include "compile/experience.hpp"

#include "inputs/directives.hpp"
#include "support/json.hpp"

namespace opsbuild {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Experience, peak_bytes, seconds, needs_full_headers)

namespace {

fs::path experience_file(const fs::path& build_dir, const Compile& compile) {
  const fs::path source = compile.source;
  return build_dir / "objects" /
         (object_name(source, {compile.owner, source.lexically_relative(compile.root)}) + ".experience");
}

// Whether the source, or one of the first headers of the project's that it leads to, includes ATen or torch's C++ API.
bool seems_to_include_aten(const Compile& compile, const Observer& observer) {
  constexpr size_t kMostFiles = 30;
  const Strings folders = compile.command.values(Role::include_folder);
  Strings files = compile.joined.empty() ? Strings{compile.source} : compile.joined;
  for (size_t next = 0; next < files.size(); ++next) {
    if (next == kMostFiles) return true;
    for (const Include& include : parse_directives(try_read_file(files[next]).value_or("")).includes) {
      if (include.name.starts_with("ATen/") || include.name.starts_with("torch/")) return true;
      Paths places = {fs::path(files[next]).parent_path() / include.name};
      for (const std::string& folder : folders)
        places.emplace_back(observer.real_path(folder + "/" + include.name, compile.folder));
      const auto found = std::ranges::find_if(places, is_file);
      if (found != places.end()) append_new(files, tidied(*found));
    }
  }
  return false;
}

}  // namespace

double guess_seconds(const Compile& compile, const Observer& observer) {
  constexpr double kSourceBytesPerSecond = 10'000;
  const double headers_s = compile.may_include_aten && seems_to_include_aten(compile, observer) ? 7 : 1;
  std::error_code is_generated;
  const uintmax_t bytes = fs::file_size(compile.source, is_generated);
  const double own_s = is_generated ? 0 : static_cast<double>(bytes) / kSourceBytesPerSecond;
  return (compile.language == Language::cuda ? 3 : 1) * (headers_s + own_s);
}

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
