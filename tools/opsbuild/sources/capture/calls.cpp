#include "sources/capture/calls.hpp"

#include <fmt/format.h>

#include "support/hash.hpp"
#include "support/json.hpp"

namespace opsbuild {
namespace {

// torch takes any name, and an op's must be an identifier.
std::string free_op_name(std::string stem, const Strings& taken) {
  stem.resize(std::min<size_t>(stem.size(), 120));
  std::replace_if(
      stem.begin(), stem.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  if (stem.empty() || std::isdigit(stem[0]) != 0) stem.insert(0, "op_");
  std::string name = stem;
  for (int number = 2; has_item(taken, name); ++number) name = fmt::format("{}_{}", stem, number);
  return name;
}

void add_captured_source(const fs::path& source, const fs::path& folder, Settings& settings) {
  const std::string number = std::to_string(settings.sources.size());
  const fs::path headers = folder / (number + ".headers");
  if (source.is_absolute() && hash_file(source) == hash_file(folder / number) && !is_folder(headers)) {
    return settings.sources.push_back(source);
  }
  const std::string content = read_file(folder / number);
  settings.sources.push_back(folder / "named" / number / source.filename());
  write_file(settings.sources.back(), content);
  for (const fs::path& header : list_folder(headers))
    write_file(folder / "named" / number / header.filename(), read_file(header));
  if (is_folder(headers)) return;
  // The copy must still find the headers that lay beside the original.
  const bool has_neighbours =
      source.is_absolute() && is_folder(source.parent_path()) && search("# *include *\"", content);
  if (has_neighbours && !has_item(settings.include_dirs, source.parent_path())) {
    settings.include_dirs.insert(settings.include_dirs.begin(), source.parent_path());
  }
}

Op read_call(const fs::path& folder, const Strings& taken) {
  const Json call = Json::parse(read_file(folder / "call.json"));
  Op op;
  op.jit_name = call.at("name");
  op.name = free_op_name(op.jit_name, taken);
  op.version = "1.0.0";
  op.jit_package = call.value("package", "");
  op.abi = call.at("is_python_module") ? Abi::python : Abi::torch;
  op.module = op.abi == Abi::python ? op.jit_name : op.name;
  op.origin.file = folder / "call.json";
  op.root = folder;
  for (const ListKey& key : kListKeys) {
    if (key.member != &Settings::sources) op.settings.*key.member = call.value(key.name, Strings());
  }
  for (const std::string& source : call.at("sources").get<Strings>()) add_captured_source(source, folder, op.settings);
  op.min_arch = call.at("min_arch");
  if (!op.min_arch.empty() || (call.at("with_cuda") && !op.has_cuda_sources())) op.cuda.emplace();
  return op;
}

}  // namespace

Catalog read_captured_calls(const fs::path& calls, Strings taken) {
  Catalog catalog{.ops = {}, .description = "the captured calls"};
  for (const fs::path& folder : list_folder(calls)) {
    catalog.ops.push_back(read_call(folder, taken));
    taken.push_back(catalog.ops.back().name);
  }
  return catalog;
}

}  // namespace opsbuild
