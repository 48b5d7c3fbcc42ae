#include "prefix/sharing.hpp"

#include <zlib.h>

#include "invocation/invocation.hpp"
#include "prefix/oldest_builds.hpp"

namespace opsbuild {
namespace {

// A message has the line's number in the same call, before any bracket closes.
bool uses_its_own_path(std::string_view code) {
  constexpr size_t kNearBytes = 160;
  constexpr const char* kEnds = ");{}";
  for (const char* word : {"__FILE__", "__BASE_FILE__", "__builtin_FILE", "source_location"}) {
    for (size_t at = code.find(word); at != std::string_view::npos; at = code.find(word, at + 1)) {
      std::string_view before = code.substr(at - std::min(at, kNearBytes), std::min(at, kNearBytes));
      before.remove_prefix(before.find_last_of("(;{}") + 1);
      const std::string_view after = code.substr(at, kNearBytes);
      if (!has_text(before, "__LINE__") && !has_text(after.substr(0, after.find_first_of(kEnds)), "__LINE__"))
        return true;
    }
  }
  return false;
}

// The text of the op's own files and macros, less the lines that include a header.
class OwnText {
 public:
  explicit OwnText(const CompiledCode& code)
      : text_(join(Invocation(Dialect::nvcc, code.flags).values(Role::define), "\n")) {
    bool is_whole = true;
    for (const auto& [file, state] : code.own) {
      if (!is_content_hash(state) || file.ends_with(".a") || file.ends_with(".o")) continue;
      const std::optional<std::string> content = try_read_file(file);
      is_whole &= content.has_value();
      for (const std::string& line : split(content.value_or(""), "\n")) {
        const size_t start = line.find_first_not_of("# \t");
        if (start != std::string::npos && line.compare(start, 7, "include") != 0) text_.append("\n").append(line);
      }
    }
    may_open_itself_ = code.is_call && (!is_whole || uses_its_own_path(text_));
  }

  bool may_open_itself() const { return may_open_itself_; }

  // The linker keeps one copy of equal strings, and of a string and its ending. So the program may be using this one.
  bool may_spell(std::string_view path) const {
    return has_text(text_, path) || has_text(text_, std::string(path.substr(path.rfind('/') + 1)) + '"');
  }

 private:
  std::string text_;
  bool may_open_itself_ = false;
};

// A manifest's commands reach what lies outside its folder through links of this name.
constexpr std::string_view kLinkAbove = "opsbuild.up";

// All that could be an absolute path in a string: it stands alone, or between quotes, or before a line's number.
std::vector<std::string_view> paths_in(std::string_view text) {
  std::vector<std::string_view> paths;
  for (size_t at = text.find('/'); at != std::string_view::npos; at = text.find('/', at + 1)) {
    if (at > 0 && !has_text("\" ([@", text.substr(at - 1, 1))) continue;
    for (size_t end = at; end < text.size();) {
      end = std::min(text.find_first_of("\": (", end + 1), text.size());
      paths.push_back(text.substr(at, end - at));
    }
  }
  return paths;
}

}  // namespace

std::string without_source_folders(std::string library, const CompiledCode& code) {
  constexpr size_t kLongestMessageBytes = 4096;
  std::string_view rest = constant_data(library);
  if (rest.size() == library.size()) return library;
  std::optional<OwnText> own_text;  // most libraries name no file
  const auto overwrite = [&](std::string_view path, bool is_own) {
    if (!own_text) own_text.emplace(code);
    if (!own_text->may_spell(path) && !(is_own && own_text->may_open_itself()))
      std::fill_n(library.begin() + (path.data() - library.data()), path.rfind('/'), '.');
  };
  const auto was_read = [](const Snapshot& files, const std::string& path) {
    return files.contains(path) && is_content_hash(files.at(path));
  };
  while (!rest.empty()) {
    const std::string_view text = rest.substr(0, rest.find('\0'));
    rest.remove_prefix(std::min(text.size() + 1, rest.size()));
    if (text.size() > kLongestMessageBytes) continue;
    for (const std::string_view path : paths_in(text)) {
      const std::string file = path.starts_with('/') ? tidied(std::string(path)) : "";
      const bool is_own = was_read(code.own, file) || code.other_paths.contains(file);
      if (is_own || (was_read(code.system, file) && !is_within(file, "/usr"))) overwrite(path, is_own);
    }
    for (size_t at = text.find(kLinkAbove); at != std::string_view::npos; at = text.find(kLinkAbove, at + 1)) {
      const std::string_view path = text.substr(at, text.find_first_of("\":(", at) - at);
      if (has_text(path, "/")) overwrite(path, false);
    }
  }
  return library;
}

SharedBuild fit_to_share(const Record& record, const Prefix& prefix) {
  const fs::path folder = prefix.folder(record);
  const std::shared_ptr<const Inputs> inputs = read_inputs(folder);
  if (!inputs || inputs->is_hidden || !prefix.damage(record).empty()) return {record};
  Inputs kept = *inputs;
  if (!is_file(folder / kLookupsFile)) kept.system = by_header_names(kept.system);
  SharedBuild shared{record, {{kInputsFile, inputs_text(kept)}}};
  Revealer reveal;
  const std::optional<Lookups> lookups = read_lookups(folder, reveal);
  if (is_file(folder / kLookupsFile)) shared.replaced[kLookupsFile] = lookups ? lookups_text(*lookups) : "{}\n";

  const Fingerprint serves = record.fingerprint.value_or(Fingerprint());
  CompiledCode code{.own = {}, .system = inputs->system, .flags = serves.cxx_flags, .is_call = !serves.name.empty()};
  append(code.flags, serves.nvcc_flags);
  const fs::path root = lookups                    ? fs::path(lookups->base)
                        : !record.manifest.empty() ? fs::path(record.manifest).parent_path()
                                                   : fs::path(serves.folder);
  for (const auto& [name, state] : inputs->sources) code.own[reveal(placed_at(root, name))] = state;
  const std::string& library = shared.replaced[record.library] =
      without_source_folders(read_file(prefix.library(record)), code);
  shared.record.checksum.crc32 = crc32_z(0, reinterpret_cast<const Bytef*>(library.data()), library.size());
  return shared;
}

}  // namespace opsbuild
