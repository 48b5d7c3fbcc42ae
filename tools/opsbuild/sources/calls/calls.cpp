#include "sources/calls/calls.hpp"

#include <fmt/format.h>

#include "inputs/directives.hpp"
#include "invocation/paths.hpp"
#include "model/gpu_code.hpp"
#include "support/hash.hpp"
#include "support/json.hpp"

namespace opsbuild {
namespace {

// call.json. Only `cxx_flags` and `nvcc_flags` may have relative paths, which are meant from `folder`.
struct NotedCall {
  std::string name, extension_name, package, folder, key, search_key;
  bool is_python_module = false;
  bool with_cuda = false;
  Strings sources;  // only a file's name, for inline text
  Strings include_dirs, cxx_flags, nvcc_flags, link_flags, libraries;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NotedCall, name, extension_name, package, folder, key, search_key, is_python_module,
                                   with_cuda, sources, include_dirs, cxx_flags, nvcc_flags, link_flags, libraries)

NotedCall read_notes(const fs::path& notes) {
  return parse_json(read_file(notes / "call.json"));
}

// It has no name and no sources yet.
Op op_of(const NotedCall& call) {
  Op op;
  op.jit_name = call.name;
  op.version = "1.0.0";
  op.jit_package = call.package;
  op.abi = call.is_python_module ? Abi::python : Abi::torch;
  op.module = call.extension_name;
  op.origin = jit_call_origin();
  const fs::path folder = call.folder.empty() ? "/nonexistent" : call.folder;
  op.settings.include_dirs = call.include_dirs;
  op.settings.cxx_flags = with_absolute_paths({Dialect::cc, call.cxx_flags}, folder).words();
  op.settings.nvcc_flags = with_absolute_paths({Dialect::nvcc, call.nvcc_flags}, folder).words();
  op.settings.link_flags = call.link_flags;
  op.settings.libraries = call.libraries;
  if (call.with_cuda && std::ranges::none_of(call.sources, is_cuda_source)) op.cuda.emplace();
  return op;
}

// A source that is compiled from a copy must still find the headers that lie where torch would have had it.
void add_copy(const fs::path& copy, const fs::path& home, Settings& settings) {
  settings.sources.push_back(copy);
  const auto lies_there = [&](const Include& include) { return include.is_quoted && is_file(home / include.name); };
  if (!home.empty() && std::ranges::any_of(parse_directives(read_file(copy)).includes, lies_there) &&
      (settings.include_dirs.empty() || settings.include_dirs[0] != home)) {
    settings.include_dirs.insert(settings.include_dirs.begin(), home);
  }
}

void add_captured_source(const fs::path& source, const NotedCall& call, const fs::path& notes, Settings& settings) {
  const std::string number = std::to_string(settings.sources.size());
  const fs::path headers = notes / (number + ".headers");
  if (source.is_absolute() && hash_file(source) == hash_file(notes / number) && !is_folder(headers)) {
    return settings.sources.push_back(source);
  }
  const fs::path copy = notes / "named" / number / source.filename();
  write_file(copy, read_file(notes / number));
  for (const fs::path& header : list_folder(headers))
    write_file(copy.parent_path() / header.filename(), read_file(header));
  add_copy(copy,
           is_folder(headers)     ? ""
           : source.is_absolute() ? source.parent_path()
                                  : fs::path(call.folder),
           settings);
}

}  // namespace

std::string free_op_name(std::string stem, const Strings& taken) {
  stem.resize(std::min<size_t>(stem.size(), 120));
  std::replace_if(
      stem.begin(), stem.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  if (stem.empty() || std::isdigit(stem[0]) != 0) stem.insert(0, "op_");
  std::string name = stem;
  for (int number = 2; has_item(taken, name); ++number) name = fmt::format("{}_{}", stem, number);
  return name;
}

Op read_live_call(const fs::path& notes, const fs::path& texts) {
  const NotedCall call = read_notes(notes);
  Op op = op_of(call);
  op.call = {call.key, call.search_key, call.folder, call.cxx_flags, call.nvcc_flags};
  for (const fs::path source : call.sources) {
    if (source.is_absolute()) {
      op.settings.sources.push_back(source);
      continue;
    }
    const fs::path text = notes / std::to_string(op.settings.sources.size());
    const fs::path kept = texts / hash_file(text) / source;
    if (hash_file(kept) != hash_file(text)) replace_file(kept, read_file(text));
    add_copy(kept, call.folder, op.settings);
    // torch would have written the text into its folder, and __FILE__ says so.
    const std::string map = fmt::format("-fmacro-prefix-map={}={}", kept.parent_path().string(), call.folder);
    if (call.folder.empty() || has_text(call.folder, "=")) continue;
    if (!is_cuda_source(kept)) op.call.cxx_flags.insert(op.call.cxx_flags.begin(), map);
    if (is_cuda_source(kept) && is_plain(map))
      op.call.nvcc_flags.insert(op.call.nvcc_flags.begin(), "-Xcompiler=" + map);
  }
  op.root = fs::path(op.settings.sources.at(0)).parent_path();
  return op;
}

Catalog read_captured_calls(const fs::path& calls, Strings taken) {
  Catalog catalog{.ops = {}, .description = "the captured calls"};
  for (const fs::path& notes : list_folder(calls)) {
    const NotedCall call = read_notes(notes);
    Op& op = catalog.ops.emplace_back(op_of(call));
    taken.push_back(op.name = free_op_name(call.name, taken));
    for (const std::string& source : call.sources) add_captured_source(source, call, notes, op.settings);
    // Plain architectures often just follow the GPU at hand, so a manifest leaves those to its build.
    const Invocation nvcc(Dialect::nvcc, op.settings.nvcc_flags);
    if (std::ranges::all_of(archs_in(nvcc), [](const Arch& arch) { return arch.suffix.empty(); }))
      op.settings.nvcc_flags = nvcc.without(kGpuArchs).words();
  }
  return catalog;
}

}  // namespace opsbuild
