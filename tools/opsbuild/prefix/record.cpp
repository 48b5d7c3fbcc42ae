#include "prefix/record.hpp"

#include <fmt/format.h>

#include <utility>

#include "invocation/hidden_flags.hpp"
#include "model/arch.hpp"
#include "support/hidden.hpp"
#include "support/json.hpp"
#include "support/version.hpp"

namespace opsbuild {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Needs, family, cpu_features, glibc, glibcxx, min_torch, torch, torch_build, python,
                                   cuda, gpu_archs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, name, version, abi, module, manifest, build, library, checksum, published_ns,
                                   needs, backends, cuda_left_out, operators, namespaces, dependencies, tested_on)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fingerprint, name, folder, sources, source_folders, files, included, cxx_flags,
                                   nvcc_flags, link_flags)

namespace {

bool is_file_name(const std::string& name) {
  return !name.empty() && name[0] != '.' && name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

bool is_written_arch(const std::string& text) {
  const std::optional<Arch> arch = parse_arch(text);
  return arch && arch->text() == text;
}

bool is_count(const Json& number, uint64_t limit) {
  return number.is_number_unsigned() && number.get<uint64_t>() <= limit;
}

void require_stored(bool holds) {
  if (!holds) throw Json::other_error::create(501, "a value is out of range", nullptr);
}

Fingerprint read_fingerprint(const Json& json) {
  Fingerprint serves = json;
  if (!json.contains("extension_name")) return serves;
  json.at("extension_name").get_to(serves.extension_name);
  if (serves.extension_name.empty()) return serves;
  json.at("compiler").get_to(serves.compiler);
  json.at("nvcc_variables").get_to(serves.nvcc_variables);
  json.at("call").get_to(serves.call);
  json.at("search").get_to(serves.search);
  return serves;
}

}  // namespace

void to_json(Json& json, const Checksum& checksum) {
  json = {{"size_bytes", checksum.size_bytes}, {"crc32", checksum.crc32}};
}

void from_json(const Json& json, Checksum& checksum) {
  // Before the conversion, which is undefined for a number out of range.
  require_stored(is_count(json.at("crc32"), UINT32_MAX) && is_count(json.at("size_bytes"), INT64_MAX));
  checksum = {json["size_bytes"], json["crc32"]};
}

Json needs_json(const Needs& needs) {
  Json json = needs;
  if (!needs.deepspeed.empty()) json.update({{"deepspeed", needs.deepspeed}, {"accelerator", needs.accelerator}});
  if (needs.without_bf16) json["without_bf16"] = true;
  json["abiflags"] = needs.abiflags;
  if (!needs.versions.empty()) json["versions"] = needs.versions;
  if (needs.ptx_only) json["ptx_only"] = *needs.ptx_only;
  return json;
}

Needs read_needs(const Json& json) {
  Needs needs = json;
  needs.deepspeed = json.value("deepspeed", "");
  needs.accelerator = json.value("accelerator", "");
  needs.without_bf16 = json.value("without_bf16", false);
  needs.abiflags = json.value("abiflags", "");
  const Json versions = json.value("versions", Json::object());
  require_stored(versions.is_object() && std::ranges::all_of(needs.gpu_archs, is_written_arch));
  needs.versions = versions.get<SymbolVersions>();
  if (json.contains("ptx_only")) needs.ptx_only = json["ptx_only"].get<Strings>();
  return needs;
}

RecordFault read_stored_record(std::string_view text, const std::function<bool(const Json&)>& read) {
  const Json json = text.size() > kRecordLimitBytes ? Json() : parse_json(text);
  try {
    if (!is_count(json.at("schema"), INT64_MAX) || json["schema"] == 0) return RecordFault::damaged;
    if (json["schema"] != kPrefixSchema) return RecordFault::too_new;
    if (read(json)) return RecordFault::none;
  } catch (const Json::exception&) {
    // a key is missing or of another type
  }
  return RecordFault::damaged;
}

void hide_private_parts(Fingerprint& serves) {
  serves.folder = hidden_path(serves.folder);
  for (std::string& folder : serves.source_folders) folder = folder.starts_with("../") ? hidden_path(folder) : folder;
  for (auto* files : {&serves.files, &serves.included}) {
    for (const auto& [file, checksum] : std::exchange(*files, {})) (*files)[hidden_if_outside(file)] = checksum;
  }
  for (Strings* flags : {&serves.cxx_flags, &serves.link_flags}) *flags = hidden_flags(Dialect::cc, *flags);
  for (Strings* flags : {&serves.nvcc_flags, &serves.nvcc_variables}) *flags = hidden_flags(Dialect::nvcc, *flags);
  if (serves.compiler.empty()) return;
  const Strings arguments = hidden_flags(Dialect::cc, {serves.compiler.begin() + 1, serves.compiler.end()});
  serves.compiler.resize(1);
  append(serves.compiler, arguments);
}

Needs with_entries(Needs needs, const std::map<std::string, std::string>& entries) {
  for (const auto& [key, value] : entries) {
    if (key == "deepspeed") {
      needs.deepspeed = value;
    } else if (key == "accelerator") {
      needs.accelerator = value;
    } else if (key == "without_bf16") {
      needs.without_bf16 = true;
    } else {
      throw std::logic_error("a record has no need named " + key);
    }
  }
  return needs;
}

std::string record_text(Record record) {
  record.manifest = hidden_path(record.manifest);
  if (record.fingerprint) hide_private_parts(*record.fingerprint);
  Json json = record;
  json["schema"] = kPrefixSchema;
  if (!record.preloads.empty()) json["preloads"] = record.preloads;
  if (record.fingerprint) json["serves"] = *record.fingerprint;
  if (record.fingerprint && !record.fingerprint->extension_name.empty()) {
    const Fingerprint& serves = *record.fingerprint;
    json["serves"].update({{"extension_name", serves.extension_name},
                           {"compiler", serves.compiler},
                           {"nvcc_variables", serves.nvcc_variables},
                           {"call", serves.call},
                           {"search", serves.search}});
  }
  if (record.on_load) json["on_load"] = *record.on_load;
  json["needs"] = needs_json(record.needs);
  if (!record.inherited.empty()) json["inherited"] = record.inherited;
  if (record.skipped_checks) json["skipped_checks"] = true;
  if (record.is_dispensable) json["dispensable"] = true;
  if (!record.import_name.empty()) json["import_name"] = record.import_name;
  if (!record.jit_package.empty()) json["jit_package"] = record.jit_package;
  if (!record.built_on.empty()) json["built_on"] = record.built_on;
  if (!record.installed_folders.empty()) json["installed_folders"] = record.installed_folders;
  if (!record.outdates.empty()) json["outdates"] = record.outdates;
  if (!record.unknown_input.empty()) json["unknown_input"] = record.unknown_input;
  return stored_text(json, 2);
}

ParsedRecord parse_record(std::string_view text) {
  Record record;
  const RecordFault fault = read_stored_record(text, [&](const Json& json) {
    if (!is_count(json.at("published_ns"), INT64_MAX)) return false;
    record = json;
    record.needs = read_needs(json["needs"]);
    record.inherited = json.value("inherited", Strings());
    record.skipped_checks = json.value("skipped_checks", false);
    record.is_dispensable = json.value("dispensable", false);
    record.import_name = json.value("import_name", "");
    record.jit_package = json.value("jit_package", "");
    record.built_on = json.value("built_on", "");
    record.installed_folders = json.value("installed_folders", Strings());
    record.outdates = json.value("outdates", Strings());
    record.unknown_input = json.value("unknown_input", "");
    record.preloads = json.value("preloads", Strings());
    if (json.contains("serves")) record.fingerprint = read_fingerprint(json["serves"]);
    if (json.contains("on_load")) record.on_load = json["on_load"].get<Checksum>();
    return is_file_name(record.build) && is_file_name(record.library) && is_file_name(record.name);
  });
  return {fault == RecordFault::none ? record : Record(), fault};
}

std::string variant_name(const Record& record) {
  const Needs& needs = record.needs;
  const std::string cuda = needs.cuda.empty() ? "cpu" : fmt::format("cu{}", Version(needs.cuda).first());
  Strings words = {needs.family,      join(needs.cpu_features, " "), needs.torch,
                   needs.torch_build, needs.python + needs.abiflags, join(needs.gpu_archs, " ")};
  if (!needs.deepspeed.empty()) append(words, {needs.deepspeed, needs.accelerator});
  const std::string digest = hash_words(words);
  return fmt::format("{}-{}-{}", record.abi, cuda, digest.substr(0, 12));
}

std::string describe_variant(const Record& record) {
  const Needs& needs = record.needs;
  Strings parts = {needs.torch.empty() ? "the stable ABI" : "torch " + needs.torch};
  if (!needs.python.empty()) parts.push_back("Python " + needs.python + needs.abiflags);
  parts.push_back(has_item(needs.cpu_features, "avx512f") ? "AVX-512"
                  : has_item(needs.cpu_features, "avx2")  ? "AVX2"
                                                          : needs.family);
  parts.push_back(needs.cuda.empty() ? "no CUDA" : trim("CUDA " + needs.cuda + " " + join(needs.gpu_archs, " ")));
  if (!needs.glibc.empty()) parts.push_back("glibc " + needs.glibc);
  if (!needs.glibcxx.empty()) parts.push_back("GLIBCXX_" + needs.glibcxx);
  if (!needs.accelerator.empty()) parts.push_back(needs.accelerator + " accelerator");
  return join(parts, ", ");
}

std::string soname(const std::string& name, const std::string& version) {
  return fmt::format("libopsbuild_{}.so.{}", name, Version(version).first());
}

}  // namespace opsbuild
