#include "sources/calls/manifest_writer.hpp"

#include <fmt/format.h>

#include "invocation/paths.hpp"
#include "sources/manifest/list_reader.hpp"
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

// Builds the manifest's text op by op, and keeps a copy of each source that exists only among the captured calls.
class CapturedManifest {
 public:
  CapturedManifest(const fs::path& file, fs::path calls, std::string earlier_text, Paths package_folders)
      : base_(link_target(file).parent_path()),
        kept_(base_ / (link_target(file).stem().string() + "_sources")),
        has_one_base_(base_ == resolved(file.parent_path())),
        calls_(std::move(calls)),
        earlier_text_(std::move(earlier_text)),
        package_folders_(std::move(package_folders)) {}

  void add(const Op& op) {
    text += fmt::format("\n[op.{}]\njit_name = {}\nversion = {}\nabi = \"{}\"\n", op.name, toml_string(op.jit_name),
                        toml_string(op.version), abi_name(op.abi));
    if (op.module != (op.abi == Abi::python ? op.name : op.jit_name))
      text += fmt::format("module = {}\n", toml_string(op.module));
    if (!op.jit_package.empty()) text += fmt::format("jit_package = {}\n", toml_string(op.jit_package));
    Settings settings = op.settings;
    settings.sources = place_sources(op);
    settings.include_dirs = place_include_dirs(op);
    settings.cxx_flags = place_paths({Dialect::cc, settings.cxx_flags});
    settings.nvcc_flags = place_paths({Dialect::nvcc, settings.nvcc_flags});
    settings.link_flags = place_paths({Dialect::cc, settings.link_flags});
    for (const ListKey& key : kListKeys) text += toml_list(key.name, settings.*key.member);

    if (op.cuda) text += fmt::format("\n[op.{}.cuda]  # for CUDA's headers and libraries\n", op.name);
  }

  std::string text = fmt::format("{}, which replaces this file when it is run again.\nschema = 1\n", kCapturedHeading);
  std::vector<Problem> warnings;

 private:
  // Relative where the manifest and the file are likely to move together.
  std::string written(const fs::path& path) const {
    const fs::path real = resolved(path.parent_path()) / path.filename();
    for (const fs::path& folder : package_folders_) {
      if (is_within(path, folder) && path != folder)
        return std::string(kSitePackages) + path.lexically_relative(folder).string();
    }
    const bool is_near =
        is_within(real, base_) || (is_within(real, fs::current_path()) && is_within(base_, fs::current_path()));
    return is_near && has_one_base_ ? real.lexically_relative(base_) : path;
  }

  // The hook compares any other path in a flag as it is spelled.
  Strings place_paths(const Invocation& flags) const {
    const auto place = [&](Option& option) {
      const bool may_move = Roles{Role::include_folder, Role::system_folder, Role::library_folder}.has(option.role);
      if (may_move && option.value.starts_with('/')) option.value = written(option.value);
      return true;
    };
    return flags.rewritten(place).words();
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

  Strings place_sources(const Op& op) {
    Strings placed;
    Paths copied;
    for (const fs::path source : op.settings.sources) {
      fs::path home = source;
      if (is_within(source, calls_)) {
        home = kept_ / op.name / source.filename();
        if (has_item(placed, written(home))) {
          home.replace_filename(fmt::format("{}_{}", placed.size(), source.filename().string()));
        }
        home = keep_copy(home, read_file(source));
        for (const fs::path& header : list_folder(source.parent_path())) {
          if (header != source && !has_item(copied, header.filename()))
            keep_copy(home.parent_path() / header.filename(), read_file(header));
          copied.push_back(header.filename());
        }
      }
      placed.push_back(written(home));
    }
    return placed;
  }

  Strings place_include_dirs(const Op& op) {
    Strings placed;
    for (const std::string& folder : op.settings.include_dirs) {
      if (is_folder(folder)) {
        placed.push_back(written(folder));
      } else {
        warnings.push_back({fmt::format("`{}` had the include folder {}, which is gone", op.name, folder),
                            "if it needs headers from there, add a lasting copy to its include_dirs"});
      }
    }
    return placed;
  }

  fs::path base_;
  fs::path kept_;
  bool has_one_base_;  // false behind a link from another folder, where a relative path would have two meanings
  fs::path calls_;
  std::string earlier_text_;
  Paths package_folders_;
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

std::vector<Problem> write_captured_manifest(const std::vector<Op>& ops, const fs::path& calls, const fs::path& file,
                                             const Paths& package_folders) {
  const std::string earlier = try_read_stored(file, kManifestLimitBytes).value_or("");
  CapturedManifest manifest(file, calls, earlier, package_folders);
  for (const Op& op : ops) manifest.add(op);
  if (!earlier.empty() && earlier != sealed(earlier.substr(0, earlier.rfind(kSeal)))) {
    const fs::path copy = link_target(file).native() + "." + hash_text(earlier).substr(0, 8) + ".old";
    replace_file(copy, earlier);
    manifest.warnings.push_back({fmt::format("{} may have been edited since it was captured", file.string()),
                                 fmt::format("it is kept as {}; carry any edits over", copy.string())});
  }
  replace_file(link_target(file), sealed(manifest.text));
  const Strings kept = captured_names(manifest.text);
  Strings dropped;
  for (const std::string& name : captured_names(earlier)) {
    if (!has_item(kept, name)) dropped.push_back("`" + name + "`");
  }
  if (!dropped.empty()) {
    manifest.warnings.push_back(
        {fmt::format("{} no longer has {}, which this command did not load", file.string(), join_prose(dropped)),
         "what is built stays in the prefix; to keep a manifest of each program, give each its own file with -o"});
  }
  return manifest.warnings;
}

}  // namespace opsbuild
