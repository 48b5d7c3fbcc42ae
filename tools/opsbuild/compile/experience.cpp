#include "compile/experience.hpp"

#include "inputs/directives.hpp"
#include "support/json.hpp"

namespace opsbuild {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Experience, peak_bytes, seconds, needs_full_headers, needs_all_bodies)

namespace {

fs::path experience_file(const fs::path& build_dir, const Compile& compile) {
  const fs::path source = compile.source;
  return build_dir / "objects" /
         (object_name(source, {compile.owner, source.lexically_relative(compile.root)}) + ".experience");
}

// What a quick look finds in a source and in the first headers of the project's that it leads to.
struct QuickLook {
  size_t bytes = 0;
  bool includes_torch = false;
};

QuickLook look_quickly_at(const Compile& compile, const Observer& observer) {
  constexpr size_t kMostFiles = 30;
  const Strings folders = compile.command.values(Role::include_folder);
  Strings files = compile.joined.empty() ? Strings{compile.source} : compile.joined;
  QuickLook own;
  for (size_t next = 0; next < std::min(files.size(), kMostFiles); ++next) {
    const std::string text = try_read_file(files[next]).value_or("");
    own.bytes += text.size();
    for (const Include& include : parse_directives(text).includes) {
      const bool is_torchs = include.name.starts_with("ATen/") || include.name.starts_with("torch/");
      own.includes_torch |= is_torchs;
      if (is_torchs) continue;
      Paths places = {fs::path(files[next]).parent_path() / include.name};
      for (const std::string& folder : folders)
        places.emplace_back(observer.real_path(folder + "/" + include.name, compile.folder));
      const auto found = std::ranges::find_if(places, is_file);
      if (found != places.end()) append_new(files, tidied(*found));
    }
  }
  own.includes_torch |= files.size() > kMostFiles;
  return own;
}

}  // namespace

double guess_seconds(const Compile& compile, const Observer& observer) {
  constexpr double kOwnBytesPerSecond = 100'000;
  const QuickLook own = look_quickly_at(compile, observer);
  const double headers_s = compile.may_include_aten && own.includes_torch ? 7 : 1;
  return (compile.language == Language::cuda ? 3 : 1) *
         (headers_s + static_cast<double>(own.bytes) / kOwnBytesPerSecond);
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
