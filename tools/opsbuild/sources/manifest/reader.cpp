#include "sources/manifest/reader.hpp"

#include <fmt/format.h>

#include <utility>

#include "model/arch.hpp"
#include "sources/manifest/syntax.hpp"
#include "support/installation.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

Strings op_keys() {
  return with_list_keys({"version", "abi", "module", "jit_name", "min_torch", "fallback_abi", "runtime_dispatch",
                         "only_if_named", "dispensable", "check", "on_load", "jit_package", "cuda", "no_cuda",
                         "group"});
}

// Checks a parsed manifest key by key, and turns it into ops. Call `read` once. It stops at the first fault, so an op
// that it returns is complete and all its paths existed.
class ManifestReader : ListReader {
 public:
  ManifestReader(const fs::path& file, const PackageFolders& packages) : ListReader(file, packages) {}

  Catalog read(const toml::table& root) {
    check_schema(root);
    check_keys(root, {"schema", "defaults", "op"}, "at the top level");
    if (const toml::node* node = root.get("defaults")) {
      const toml::table& table = as_table(*node, "defaults");
      check_keys(table, with_list_keys({"version", "abi"}), "in [defaults]");
      defaults_ = read_settings(table, "defaults");
      default_version_ = read_version(table);
      default_abi_ = read_abi(table, "abi");
    }
    const toml::node* ops = root.get("op");
    if (ops == nullptr || as_table(*ops, "op.NAME").empty()) {
      fail(root, "the manifest has no ops", "add a table like [op.my_op], with version, abi and sources");
    }
    if (ops->as_table()->size() > kOpLimit) {
      fail(*ops, fmt::format("the manifest has more than {} ops", kOpLimit), "split it into several");
    }
    std::multimap<size_t, Op> by_line;
    for (const auto& [name, node] : *ops->as_table()) {
      by_line.emplace(node.source().begin.line, read_op(std::string(name.str()), node));
    }
    Catalog manifest;
    for (auto& [line, op] : by_line) manifest.ops.push_back(std::move(op));
    return manifest;
  }

 private:
  void check_keys(const toml::table& table, const Strings& known, const std::string& where) const {
    static const auto kAdvice = [] {
      std::map<std::string, std::string> advice = {{"min_arch", "it belongs in an op's table [op.NAME.cuda]."},
                                                   {"archs", "it belongs in a table [op.NAME.group.GROUP]."}};
      for (const std::string& key : op_keys()) advice[key] = "it belongs in each op's own table, [op.NAME].";
      return advice;
    }();
    TableReader::check_keys(table, known, where, kAdvice);
  }

  // As Python's packages spell theirs, or as semantic versions do.
  std::string read_version(const toml::table& table) const {
    return read_text(table, "version",
                     "^[0-9]{1,9}(\\.[0-9]{1,9}){0,5}([._-]?(a|b|c|rc|alpha|beta|pre|post|dev)[._-]?[0-9]{0,14}){0,3}"
                     "([-+][A-Za-z0-9._+-]{1,48})?$",
                     "1.0.0");
  }

  void check_schema(const toml::table& root) const {
    if (root.contains("general") && !root.contains("schema")) {
      fail(root, "this is a kernel-builder project, and no manifest", "give it to --from in place of --manifest");
    }
    const toml::node* schema = root.get("schema");
    if (schema == nullptr) {
      check_keys(root, {"schema", "defaults", "op"}, "at the top level");
      fail(root, "`schema` is missing", "put `schema = 1` on the first line");
    }
    const int64_t number = schema->value_exact<int64_t>().value_or(0);
    if (number > 1) fail(*schema, fmt::format("schema {} is newer than this opsbuild", number), "upgrade opsbuild");
    if (number != 1) fail(*schema, "`schema` must be the number 1", "write `schema = 1`, with no quotes");
  }

  std::optional<Abi> read_abi(const toml::table& table, const char* key) const {
    const toml::node* node = table.get(key);
    if (node == nullptr) return std::nullopt;
    const std::string text = as_text(*node, key);
    for (const Abi abi : {Abi::stable, Abi::torch, Abi::python}) {
      if (lowercase(text) == abi_name(abi)) return abi;
    }
    fail(*node, fmt::format("unknown ABI \"{}\"", text), kAbiAdvice);
  }

  // Empty when the key is absent.
  std::string read_script(const toml::table& table, const char* key) {
    const toml::node* node = table.get(key);
    if (node == nullptr) return "";
    const Paths scripts = find(*node, as_text(*node, key), is_file, "file");
    if (scripts.size() > 1) fail(*node, fmt::format("`{}` matches several files", key), "name one Python script");
    return scripts.front();
  }

  void read_cuda(const toml::node& node, Op& op) {
    const std::string header = fmt::format("op.{}.cuda", op.name);
    const toml::table& table = as_table(node, header);
    check_keys(table, with_list_keys({"min_arch", "group"}), fmt::format("in [{}]", header));
    op.cuda = read_settings(table, header, op.settings);
    if (const toml::node* lowest = table.get("min_arch")) {
      const std::optional<Arch> arch = parse_arch(as_text(*lowest, "min_arch"));
      if (!arch) fail(*lowest, "`min_arch` is not one GPU architecture", "write it like min_arch = \"8.0\"");
      op.min_arch = arch->capability() + arch->suffix;
    }
  }

  void read_no_cuda(const toml::node& node, Op& op) {
    const std::string header = fmt::format("op.{}.no_cuda", op.name);
    const toml::table& table = as_table(node, header);
    check_keys(table, with_list_keys({"group"}), fmt::format("in [{}]", header));
    op.no_cuda = read_settings(table, header, op.settings);
    if (std::ranges::any_of(op.no_cuda.sources, is_cuda_source)) {
      fail(table, fmt::format("[{}] has a CUDA source", header), fmt::format("move it to [op.{}.cuda]", op.name));
    }
  }

  void read_abi_keys(const toml::table& table, Op& op) const {
    const std::optional<Abi> abi = table.contains("abi") ? read_abi(table, "abi") : default_abi_;
    if (!abi) fail(table, fmt::format("[op.{}] has no `abi`", op.name), kAbiAdvice);
    op.abi = *abi;
    op.fallback_abi = read_abi(table, "fallback_abi");
    if (op.fallback_abi && (op.abi != Abi::stable || op.fallback_abi != Abi::torch)) {
      fail(*table.get("fallback_abi"), "the only fallback is from abi = \"stable\" to \"torch\"", "remove the key");
    }
    op.module = read_text(table, "module", "^[A-Za-z_][A-Za-z0-9_]*(\\.[A-Za-z_][A-Za-z0-9_]*)*$", "my_package._C");
    if (has_text(op.module, ".")) op.import_name = std::exchange(op.module, op.module.substr(op.module.rfind('.') + 1));
    if (!op.module.empty() && op.import_name.empty() && op.abi != Abi::python && !table.contains("jit_name")) {
      fail(*table.get("module"), "`module` names a Python module, but `abi` is not \"python\"",
           "remove the key, or name a module in a package, as in \"my_package._C\"");
    }
    if (op.module.empty()) op.module = op.name;
    op.min_torch = read_text(table, "min_torch", "^[0-9]{1,2}\\.[0-9]{1,2}(\\.[0-9]{1,2})?$", "2.10");
    if (op.abi == Abi::stable && older(op.min_torch, kFirstStableTorch)) op.min_torch = kFirstStableTorch;
  }

  Op read_op(const std::string& name, const toml::node& node) {
    if (!is_identifier(name)) {
      fail(node, fmt::format("the op name `{}` is not a C identifier", name.substr(0, 140)),
           "use up to 128 letters, digits and `_`, and no digit first");
    }
    const toml::table& table = as_table(node, node.is_value() ? "op.NAME" : "op." + name);
    check_keys(table, op_keys(), fmt::format("in [op.{}]", name));
    Op op;
    op.name = name;
    op.origin = {.file = file_, .recorded_manifest = file_};
    op.root = base_;
    // Sources often lie beside or above the manifest's folder.
    op.linked_folders = {{"opsbuild.src", base_},
                         {"opsbuild.up1", base_.parent_path()},
                         {"opsbuild.up2", base_.parent_path().parent_path()}};
    op.version = table.contains("version") ? read_version(table) : default_version_;
    if (op.version.empty()) fail(table, fmt::format("[op.{}] has no `version`", name), "add version = \"1.0.0\"");
    read_abi_keys(table, op);
    if (const toml::node* called = table.get("jit_name")) op.jit_name = as_text(*called, "jit_name");
    op.jit_package = read_text(table, "jit_package", "^[A-Za-z_][A-Za-z0-9_]*$", "my_package");
    op.runtime_dispatch = read_switch(table, "runtime_dispatch");
    op.only_if_named = read_switch(table, "only_if_named");
    op.is_dispensable = read_switch(table, "dispensable");
    op.check = read_script(table, "check");
    op.on_load = read_script(table, "on_load");
    if (!op.on_load.empty()) op.extra_inputs.push_back(tidied(op.on_load));
    is_reading_a_call_ = op.is_call();
    op.settings = merged(defaults_, read_settings(table, "op." + name, defaults_));
    if (const toml::node* cuda = table.get("cuda")) read_cuda(*cuda, op);
    if (const toml::node* no_cuda = table.get("no_cuda")) read_no_cuda(*no_cuda, op);
    if (settings_without_cuda(op).sources.empty() || settings_with_cuda(op).sources.empty()) {
      fail(table, fmt::format("[op.{}] has no `sources`", name),
           "add sources = [\"src/*.cpp\"]; an op that has only CUDA code lists its .cu files there");
    }
    return op;
  }

  static constexpr const char* kAbiAdvice =
      "use abi = \"python\" for PYBIND11_MODULE, \"torch\" for TORCH_LIBRARY, or \"stable\" for STABLE_TORCH_LIBRARY";

  Settings defaults_;
  std::string default_version_;
  std::optional<Abi> default_abi_;
};

}  // namespace

Catalog parse_manifest(std::string_view text, const fs::path& file, const PackageFolders& packages) {
  return ManifestReader(file, packages).read(parse_toml(text, file));
}

Catalog read_manifest(const fs::path& file, VariableRule variables, const PackageFolders& packages) {
  const std::string text = read_toml_text(file, "--manifest");
  Catalog catalog = parse_manifest(text, resolved(file.parent_path()) / file.filename(), packages);
  for (Op& op : catalog.ops) op.origin.variables = variables;
  return catalog;
}

Catalog read_bundled_manifest() {
  Catalog catalog = read_manifest(own_file("configs/ops.toml"), VariableRule::ignored);
  for (Op& op : catalog.ops) op.origin.recorded_manifest.clear();  // it is wherever opsbuild is installed
  catalog.description = "the bundled manifest";
  catalog.is_default = true;
  return catalog;
}

}  // namespace opsbuild
