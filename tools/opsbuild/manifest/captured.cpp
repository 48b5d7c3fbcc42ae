#include "manifest/captured.hpp"

#include <fmt/format.h>

#include "manifest/manifest.hpp"
#include "manifest/syntax.hpp"
#include "support/hash.hpp"
#include "support/json.hpp"

namespace opsbuild {
namespace {

// A JSON string is a TOML string too.
std::string toml_string(const std::string& text) {
  return trim(to_text(text));
}

std::string toml_list(const std::string& key, Strings items) {
  if (items.empty()) return "";
  for (std::string& item : items) item = toml_string(item);
  const std::string one_line = fmt::format("{} = [{}]\n", key, join(items, ", "));
  return one_line.size() <= 100 ? one_line : fmt::format("{} = [\n  {},\n]\n", key, join(items, ",\n  "));
}

// Where a link leads, whether or not a file is there yet.
fs::path link_target(fs::path file) {
  std::error_code no_link;
  for (int links = 0; links < 40 && fs::is_symlink(file, no_link); ++links)
    file = file.parent_path() / fs::read_symlink(file);
  return resolved(file.parent_path()) / file.filename();
}

// The last line tells a manifest that is as it was written from one that the user has edited.
constexpr std::string_view kSeal = "\n# The hash of the lines above: ";

std::string sealed(const std::string& text) {
  return fmt::format("{}{}{}\n", text, kSeal, hash_text(text));
}

// The `jit_name` of each op in an earlier capture.
Strings captured_names(const std::string& text) {
  Strings names;
  for (const std::string& line : split(text, "\r\n")) {
    if (const auto name = search("^ *jit_name *= *[\"'](.*)[\"']", line)) append_new(names, (*name)[1]);
  }
  return names;
}

class CapturedManifest {
 public:
  CapturedManifest(const fs::path& file, std::string earlier_text, Strings taken)
      : base_(link_target(file).parent_path()),
        kept_(base_ / (link_target(file).stem().string() + "_sources")),
        has_one_base_(base_ == resolved(file.parent_path())),
        earlier_text_(std::move(earlier_text)),
        taken_(std::move(taken)) {}

  void add(const fs::path& folder) {
    const Json call = Json::parse(read_file(folder / "call.json"));
    const std::string jit_name = call.at("name");
    const std::string name = free_name(jit_name);
    const bool is_module = call.at("is_python_module");
    text += fmt::format("\n[op.{}]\njit_name = {}\nversion = \"1.0.0\"\nabi = \"{}\"\n", name, toml_string(jit_name),
                        is_module ? "python" : "torch");
    if (is_module && name != jit_name) text += fmt::format("module = {}\n", toml_string(jit_name));
    Strings include_dirs = call.at("include_dirs");
    const Strings sources = place_sources(call.at("sources"), folder, name, include_dirs);
    text += toml_list("sources", sources);
    text += toml_list("include_dirs", place_include_dirs(include_dirs, name));
    for (const char* key : {"cxx_flags", "nvcc_flags", "link_flags", "libraries"}) text += toml_list(key, call.at(key));

    const std::string min_arch = call.at("min_arch");
    if (!min_arch.empty()) {
      text += fmt::format("\n[op.{}.cuda]\nmin_arch = {}\n", name, toml_string(min_arch));
    } else if (call.at("with_cuda") && std::ranges::none_of(sources, is_cuda_source)) {
      text += fmt::format("\n[op.{}.cuda]  # for CUDA's headers and libraries\n", name);
    }
    result.ops.push_back(name);
  }

  std::string text = fmt::format("{}, which replaces this file when it is run again.\nschema = 1\n", kCapturedHeading);
  Captured result;

 private:
  std::string free_name(std::string stem) {
    stem.resize(std::min<size_t>(stem.size(), 120));
    std::replace_if(
        stem.begin(), stem.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    if (stem.empty() || std::isdigit(stem[0]) != 0) stem.insert(0, "op_");
    std::string name = stem;
    for (int number = 2; has_item(taken_, name); ++number) name = fmt::format("{}_{}", stem, number);
    return taken_.emplace_back(name);
  }

  // Relative where the manifest and the file are likely to move together.
  std::string written(const fs::path& path) const {
    const fs::path real = resolved(path.parent_path()) / path.filename();
    const bool is_near =
        is_within(real, base_) || (is_within(real, fs::current_path()) && is_within(base_, fs::current_path()));
    return is_near && has_one_base_ ? real.lexically_relative(base_) : path;
  }

  // A file that is in the way is replaced only if the earlier manifest has its hash, so that nobody has edited it.
  fs::path keep_copy(fs::path home, const std::string& content) {
    const std::string hash = hash_text(content);
    const auto is_free = [&] {
      const std::string present = hash_file(home);
      return !is_taken(home) || present == hash ||
             (!fs::is_symlink(home) && has_text(earlier_text_, copy_line(home, present)));
    };
    for (int number = 2; !is_free() || (is_taken(home.parent_path()) && !is_folder(home.parent_path())); ++number) {
      const std::string op = home.parent_path().filename();
      home = kept_ / fmt::format("{}-{}", op.substr(0, op.find('-')), number) / home.filename();
    }
    if (hash_file(home) != hash) replace_file(home, content);
    text += copy_line(home, hash);
    return home;
  }

  std::string copy_line(const fs::path& home, const std::string& hash) const {
    return fmt::format("# capture wrote {}, with the hash {}\n", toml_string(home.lexically_relative(base_)), hash);
  }

  Strings place_sources(const Strings& sources, const fs::path& folder, const std::string& op, Strings& include_dirs) {
    Strings placed;
    for (const fs::path source : sources) {
      const fs::path copy = folder / std::to_string(placed.size());
      fs::path home = source;
      if (source.is_relative() || hash_file(source) != hash_file(copy)) {
        home = kept_ / op / source.filename();
        if (has_item(placed, written(home)))
          home.replace_filename(copy.filename().string() + "_" + source.filename().string());
        const std::string content = read_file(copy);
        home = keep_copy(home, content);
        // The copy must still find the headers that lay beside the original.
        const bool has_neighbours =
            source.is_absolute() && is_folder(source.parent_path()) && search("# *include *\"", content);
        if (has_neighbours && !has_item(include_dirs, source.parent_path()))
          include_dirs.insert(include_dirs.begin(), source.parent_path());
      }
      placed.push_back(written(home));
    }
    return placed;
  }

  Strings place_include_dirs(const Strings& folders, const std::string& op) {
    Strings placed;
    for (const std::string& folder : folders) {
      if (is_folder(folder)) {
        placed.push_back(written(folder));
      } else {
        result.warnings.push_back({fmt::format("`{}` had the include folder {}, which is gone", op, folder),
                                   "if it needs headers from there, add a lasting copy to its include_dirs"});
      }
    }
    return placed;
  }

  fs::path base_;
  fs::path kept_;
  bool has_one_base_;  // false behind a link from another folder, where a relative path would have two meanings
  std::string earlier_text_;
  Strings taken_;
};

}  // namespace

std::optional<Problem> why_not_replaceable(const fs::path& file) {
  std::error_code absent;
  if (!fs::exists(file, absent)) return std::nullopt;
  if (!is_file(file) || is_standard_stream(file)) {
    return Problem{fmt::format("{} is {}", file.string(), is_folder(file) ? "a folder" : "not a regular file"),
                   "give -o a file's name, as in `-o ops.toml`"};
  }
  const std::string text = try_read_stored(file, kManifestLimitBytes).value_or("");
  if (fs::is_empty(file) || text.starts_with(kCapturedHeading)) return std::nullopt;
  return Problem{fmt::format("{} exists, and `opsbuild capture` did not write it", file.string()),
                 "name another file with -o, or delete that one"};
}

Captured write_captured_manifest(const fs::path& calls, const fs::path& file, Strings taken) {
  const std::string earlier = try_read_stored(file, kManifestLimitBytes).value_or("");
  CapturedManifest manifest(file, earlier, std::move(taken));
  for (const fs::path& folder : list_folder(calls)) manifest.add(folder);
  if (!earlier.empty() && earlier != sealed(earlier.substr(0, earlier.rfind(kSeal)))) {
    const fs::path copy = link_target(file).native() + "." + hash_text(earlier).substr(0, 8) + ".old";
    replace_file(copy, earlier);
    manifest.result.warnings.push_back({fmt::format("{} may have been edited since it was captured", file.string()),
                                        fmt::format("it is kept as {}; carry any edits over", copy.string())});
  }
  replace_file(link_target(file), sealed(manifest.text));
  const Strings kept = captured_names(manifest.text);
  Strings dropped;
  for (const std::string& name : captured_names(earlier)) {
    if (!has_item(kept, name)) dropped.push_back("`" + name + "`");
  }
  if (!dropped.empty()) {
    manifest.result.warnings.push_back(
        {fmt::format("{} no longer has {}, which this command did not load", file.string(), join_prose(dropped)),
         "what is built stays in the prefix; to keep a manifest of each program, give each its own file with -o"});
  }
  return manifest.result;
}

}  // namespace opsbuild
