#include "prefix/sharing.hpp"

#include <zlib.h>

#include "invocation/invocation.hpp"
#include "prefix/oldest_builds.hpp"

namespace opsbuild {
namespace {

// A message has the line's number close by.
bool uses_its_own_path(std::string_view code) {
  constexpr size_t kNearBytes = 160;
  for (const char* word : {"__FILE__", "__BASE_FILE__", "__builtin_FILE", "source_location"}) {
    for (size_t at = code.find(word); at != std::string_view::npos; at = code.find(word, at + 1)) {
      if (!has_text(code.substr(at - std::min(at, kNearBytes), 2 * kNearBytes), "__LINE__")) return true;
    }
  }
  return false;
}

bool may_open_own_files(const CompiledCode& code) {
  std::set<std::string> top_folders;
  for (const auto& [file, state] : code.own) {
    if (is_content_hash(state)) top_folders.insert(file.substr(0, file.find('/', file.find('/', 1) + 1)));
  }
  const auto may_open = [&](const std::string& text) {
    return (code.is_call && uses_its_own_path(text)) ||
           std::ranges::any_of(top_folders, [&](const std::string& folder) { return has_text(text, folder); });
  };
  const auto file_may_open = [&](const auto& file) {
    if (!is_content_hash(file.second) || file.first.ends_with(".a") || file.first.ends_with(".o")) return false;
    const std::optional<std::string> text = try_read_file(file.first);
    return text ? may_open(*text) : code.is_call;
  };
  return std::ranges::any_of(Invocation(Dialect::nvcc, code.flags).values(Role::define), may_open) ||
         std::ranges::any_of(code.own, file_may_open);
}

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
  std::optional<bool> keeps_own;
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
      if (is_own && !keeps_own) keeps_own = may_open_own_files(code);
      if (is_own ? !*keeps_own : was_read(code.system, file))
        std::fill_n(library.begin() + (path.data() - library.data()), path.rfind('/'), '.');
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
