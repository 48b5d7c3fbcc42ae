#include "manifest/captured.hpp"

#include <fmt/format.h>

#include "manifest/manifest.hpp"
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

class CapturedManifest {
 public:
  CapturedManifest(const fs::path& file, Strings taken)
      : base_(resolved(file.parent_path())),
        kept_(base_ / (file.stem().string() + "_sources")),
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
    return is_near ? real.lexically_relative(base_) : path;
  }

  Strings place_sources(const Strings& sources, const fs::path& folder, const std::string& op,
                        Strings& include_dirs) const {
    Strings placed;
    for (const fs::path source : sources) {
      const fs::path copy = folder / std::to_string(placed.size());
      fs::path home = source;
      if (source.is_relative() || hash_file(source) != hash_file(copy)) {
        home = kept_ / op / source.filename();
        if (has_item(placed, written(home)))
          home.replace_filename(copy.filename().string() + "_" + source.filename().string());
        const std::string content = read_file(copy);
        write_file(home, content);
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
  Strings taken_;
};

}  // namespace

Captured write_captured_manifest(const fs::path& calls, const fs::path& file, Strings taken) {
  CapturedManifest manifest(file, std::move(taken));
  for (const fs::path& folder : list_folder(calls)) manifest.add(folder);
  replace_file(file, manifest.text);
  return manifest.result;
}

}  // namespace opsbuild
