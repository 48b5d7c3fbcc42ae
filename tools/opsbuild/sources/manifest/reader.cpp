#include "sources/manifest/reader.hpp"

#include <fmt/format.h>

#include <cstring>

#include "model/arch.hpp"
#include "sources/manifest/syntax.hpp"
#include "support/glob.hpp"
#include "support/installation.hpp"
#include "support/plain_paths.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

// The name goes into file names, with a hash and a version around it.
bool is_identifier(std::string_view name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && name.size() <= 128 && std::ranges::all_of(name, allowed) && std::isdigit(name[0]) == 0;
}

Strings with_list_keys(Strings keys) {
  for (const ListKey& key : kListKeys) keys.emplace_back(key.name);
  return keys;
}

Strings op_keys() {
  return with_list_keys({"version", "abi", "module", "jit_name", "min_torch", "fallback_abi", "runtime_dispatch",
                         "check", "on_load", "cuda"});
}

// "A=1 B=2", "A=1,B=2", "A=1 B" or "A -O2". What stands in quotes or brackets is part of one value.
bool looks_like_several_defines(const std::string& define) {
  std::string outside;
  int depth = 0;
  char quote = 0;
  for (size_t i = 0; i < define.size(); ++i) {
    const char c = define[i];
    if (quote != 0) {
      if (c == '\\') ++i;
      if (c == quote) quote = 0;
    } else if (c == '"' || c == '\'') {
      quote = c;
    } else if (has_text("([{", {&c, 1}) || has_text(")]}", {&c, 1})) {
      depth += has_text("([{", {&c, 1}) ? 1 : -1;
      outside += '#';
    } else if (depth == 0) {
      outside += c;
    }
  }
  const bool is_function_like = define.find('(') < define.find('=');  // its body may well be a statement
  return search("^[^\"'(]*[ \t]-[DUIOWfm][A-Za-z0-9_/]", define) ||
         (!is_function_like && search("^[^=]*=[^ \t,;]*[ \t,;]+(-D)?[A-Za-z_][A-Za-z0-9_]*=([^=]|$)|"
                                      "^[^=]*=[0-9][0-9A-Za-z.]*([ \t;]+[A-Z_][A-Z0-9_]*)+$",
                                      outside));
}

// Checks a parsed manifest key by key, and turns it into ops. Call `read` once. It lists folders to expand patterns,
// but reads no source. It stops at the first fault, so an op that it returns is complete and all its paths existed.
class ManifestReader {
 public:
  explicit ManifestReader(const fs::path& file) : file_(file), base_(file.parent_path()) {}

  Catalog read(const toml::table& root) {
    check_schema(root);
    check_keys(root, {"schema", "defaults", "op"}, "at the top level");
    if (const toml::node* node = root.get("defaults")) {
      const toml::table& table = as_table(*node, "defaults");
      check_keys(table, with_list_keys({}), "in [defaults]");
      defaults_ = read_settings(table);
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
  [[noreturn]] void fail(const toml::node& node, const std::string& cause, const std::string& fix) const {
    throw manifest_error(file_, node.source().begin.line, cause, fix);
  }

  void check_schema(const toml::table& root) const {
    const toml::node* schema = root.get("schema");
    if (schema == nullptr) {
      check_keys(root, {"schema", "defaults", "op"}, "at the top level");
      fail(root, "`schema` is missing", "put `schema = 1` on the first line");
    }
    const int64_t number = schema->value_exact<int64_t>().value_or(0);
    if (number > 1) fail(*schema, fmt::format("schema {} is newer than this opsbuild", number), "upgrade opsbuild");
    if (number != 1) fail(*schema, "`schema` must be the number 1", "write `schema = 1`, with no quotes");
  }

  void check_keys(const toml::table& table, const Strings& known, const std::string& where) const {
    for (const auto& [key, node] : table) {
      if (has_item(known, key.str())) continue;
      const std::string advice = has_item(op_keys(), key.str()) ? "it belongs in each op's own table, [op.NAME]."
                                 : key == "min_arch"            ? "it belongs in an op's table [op.NAME.cuda]."
                                                     : fmt::format("did you mean `{}`?", nearest(key.str(), known));
      throw manifest_error(file_, key.source().begin.line,
                           fmt::format("unknown key `{}` {}", key.str().substr(0, 100), where),
                           fmt::format("{} The keys here are {}", advice, join_prose(known)));
    }
  }

  const toml::table& as_table(const toml::node& node, const std::string& header) const {
    if (!node.is_table()) {
      fail(node, fmt::format("`{}` must be a table", header),
           fmt::format("put its keys under a line [{}], in single brackets", header));
    }
    return *node.as_table();
  }

  std::string as_text(const toml::node& node, std::string_view key) const {
    if (!node.is_string()) {
      fail(node, fmt::format("`{}` takes text in quotes", key),
           node.is_number() ? "put the number in quotes: without them, 2.10 is the same as 2.1"
                            : "put the value in quotes");
    }
    std::string text = trim(node.as_string()->get());
    if (text.empty()) fail(node, fmt::format("`{}` has an empty value", key), "fill it in or remove it");
    if (text.find_first_of(std::string_view("\n\r\0", 3)) != std::string::npos) {
      fail(node, fmt::format("`{}` has a line break or NUL inside a value", key),
           "give each item its own quotes; write paths with `/`, since \\n and \\r are escapes");
    }
    return text;
  }

  // Empty when the key is absent.
  std::string read_text(const toml::table& table, const char* key, const char* pattern, const char* example) const {
    const toml::node* node = table.get(key);
    if (node == nullptr) return "";
    std::string text = as_text(*node, key);
    if (text.size() > 128 || !search(pattern, text)) {
      fail(*node, fmt::format("`{}` cannot be \"{}\"", key, text.substr(0, 100)),
           fmt::format("write it like {} = \"{}\"", key, example));
    }
    return text;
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

  Paths find(const toml::node& node, const std::string& pattern, bool (*wanted)(const fs::path&), const char* kind) {
    if (search("[^/]\\*\\*|\\*\\*[^/]", pattern) && !is_taken(base_ / pattern)) {
      fail(node, fmt::format("\"{}\" has `**` inside a name, where it would match only one level", pattern),
           "give `**` a part of its own, as in \"src/**/*.cpp\"");
    }
    Paths found = globber_.expand(base_, pattern.starts_with("~/") ? user_path(pattern) : fs::path(pattern));
    for (const fs::path& folder : globber_.unreadable()) {
      fail(node, fmt::format("\"{}\" reaches {}, which this user may not read", pattern, folder.string()),
           "make that folder readable, or narrow the pattern");
    }
    for (const fs::path& path : wanted == is_file ? found : Paths()) {
      if (is_file(path) || is_folder(path)) continue;
      fail(node, fmt::format("\"{}\" matches {}, which is a broken link or no regular file", pattern, path.string()),
           "restore the file that it stands for, or delete it");
    }
    std::erase_if(found, [&](const fs::path& path) { return !wanted(path); });
    if (!found.empty()) return found;
    std::string fix = fmt::format("paths are relative to {}, and letter case counts", base_.string());
    if (pattern.find_first_of(",; ") != std::string::npos) fix = "give each path its own quotes; " + fix;
    if (pattern.find_first_of("\\\t\b\f") != std::string::npos) fix = "write paths with `/`, not `\\`";
    if (is_folder(base_ / pattern))
      fix = fmt::format("it is a folder: write \"{}\"", (fs::path(pattern) / "*.cpp").string());
    fail(node, fmt::format("\"{}\" matches no {}", pattern, kind), fix);
  }

  void add_sources(const toml::node& node, const std::string& pattern, Strings& sources) {
    static const Strings kEndings = {".cpp", ".cc", ".cxx", ".c++", ".C", ".c", ".cu", ".cuh"};
    for (const fs::path& source : find(node, pattern, is_file, "file")) {
      if (!has_item(kEndings, source.extension().string())) {
        fail(node, fmt::format("{} is not a C++ or CUDA source", source.string()),
             fmt::format("sources end in {}; headers are found through include_dirs", join_prose(kEndings, "or")));
      }
      // nvcc follows links, so the plan must see an odd name that lies behind one.
      sources.push_back(is_cuda_source(source) && !is_plain(resolved(source).native()) ? resolved(source) : source);
    }
  }

  std::string read_define(const toml::node& node, std::string text) const {
    if (text.starts_with("-D")) text = trim(text.substr(2));
    const std::string name = text.substr(0, text.find_first_of("=("));
    if (looks_like_several_defines(text)) {
      fail(node, fmt::format("\"{}\" looks like several defines, but an item is one", text),
           "give each its own quotes; if it is one, put its value in brackets or quotes");
    }
    if (!is_identifier(name)) {
      fail(node, fmt::format("the define \"{}\" does not start with a macro's name", text),
           "write \"NAME\" or \"NAME=value\", one to an item, with no space around the `=`");
    }
    return text;
  }

  // Compilers run in a private folder, so the paths that a flag plainly names are made absolute.
  std::string read_flag(const toml::node& node, const std::string& text, const std::string& previous) const {
    const std::optional<size_t> folder_at = folder_in_flag(text, previous);
    const size_t path_at = folder_at.value_or(text.starts_with('@') ? 1 : 0);
    const std::string path = tidied(base_ / text.substr(path_at));
    const bool exists = folder_at ? is_folder(path) : is_file(path);
    const bool several = text.starts_with("-D") ? looks_like_several_defines(text.substr(2))
                                                : search("^-[^ /]* |^-.* --?[A-Za-z][^ /]*( |$)", text).has_value();
    if (several && !exists) {
      fail(node, fmt::format("\"{}\" looks like several arguments, but an item is passed as one", text),
           fmt::format("write \"{}\"", join(split(text, " "), "\", \"")));
    }
    return (folder_at || exists) && text[path_at] != '/' ? text.substr(0, path_at) + path : text;
  }

  void add_item(const toml::node& node, const ListKey& key, Settings& settings) {
    const std::string text = as_text(node, key.name);
    Strings& items = settings.*key.member;
    append(settings.as_typed, {key.name, text});
    const size_t known = items.size();
    if (key.member == &Settings::sources) {
      add_sources(node, text, items);
      for (size_t i = known; i < items.size(); ++i) settings.as_typed.push_back(fs::path(items[i]).filename());
    } else if (key.member == &Settings::include_dirs) {
      for (const fs::path& folder : find(node, text, is_folder, "folder")) items.push_back(folder);
    } else if (key.member == &Settings::defines) {
      items.push_back(read_define(node, text));
    } else if (key.member == &Settings::libraries) {
      if (!search("^(-l)?[A-Za-z0-9_:][A-Za-z0-9_.+-]*$", text)) {
        fail(node, fmt::format("\"{}\" is not a library's name", text),
             "write \"aio\" for libaio.so, one to an item; a path goes in link_flags");
      }
      const std::string name = text.starts_with("-l") ? text.substr(2) : text;
      items.push_back(search("^lib(.+)\\.(so|a)$", name).value_or(Strings{"", name})[1]);
    } else {
      items.push_back(read_flag(node, text, items.empty() ? "" : items.back()));
    }
    if (key.member != &Settings::sources && key.member != &Settings::include_dirs) return;
    const bool moves_with_manifest = !text.starts_with('/') && !text.starts_with("~/");
    for (size_t i = known; i < items.size(); ++i) {
      settings.as_found.push_back(moves_with_manifest ? fs::path(items[i]).lexically_relative(base_).string()
                                                      : items[i]);
    }
  }

  Settings read_settings(const toml::table& table) {
    Settings settings;
    for (const ListKey& key : kListKeys) {
      const toml::node* node = table.get(key.name);
      if (node == nullptr) continue;
      if (!node->is_array()) {
        add_item(*node, key, settings);
        continue;
      }
      for (const toml::node& item : *node->as_array()) add_item(item, key, settings);
    }
    return settings;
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
    check_keys(table, with_list_keys({"min_arch"}), fmt::format("in [{}]", header));
    op.cuda = read_settings(table);
    if (const toml::node* lowest = table.get("min_arch")) {
      const std::optional<Arch> arch = parse_arch(as_text(*lowest, "min_arch"));
      if (!arch) fail(*lowest, "`min_arch` is not one GPU architecture", "write it like min_arch = \"8.0\"");
      op.min_arch = arch->capability() + arch->suffix;
    }
  }

  void read_abi_keys(const toml::table& table, Op& op) const {
    const std::optional<Abi> abi = read_abi(table, "abi");
    if (!abi) fail(table, fmt::format("[op.{}] has no `abi`", op.name), kAbiAdvice);
    op.abi = *abi;
    op.fallback_abi = read_abi(table, "fallback_abi");
    if (op.fallback_abi && (op.abi != Abi::stable || op.fallback_abi != Abi::torch)) {
      fail(*table.get("fallback_abi"), "the only fallback is from abi = \"stable\" to \"torch\"", "remove the key");
    }
    op.module = read_text(table, "module", "^[A-Za-z_][A-Za-z0-9_]*$", "my_module");
    if (!op.module.empty() && op.abi != Abi::python) {
      fail(*table.get("module"), "`module` names a Python module, but `abi` is not \"python\"", "remove the key");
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
    op.version = read_text(table, "version", "^[0-9]{1,9}(\\.[0-9]{1,9}){0,2}([-+][A-Za-z0-9.]{1,32})?$", "1.0.0");
    if (op.version.empty()) fail(table, fmt::format("[op.{}] has no `version`", name), "add version = \"1.0.0\"");
    read_abi_keys(table, op);
    if (const toml::node* called = table.get("jit_name")) op.jit_name = as_text(*called, "jit_name");
    if (const toml::node* flag = table.get("runtime_dispatch")) {
      if (!flag->is_boolean()) fail(*flag, "`runtime_dispatch` is true or false", "write it with no quotes");
      op.runtime_dispatch = flag->as_boolean()->get();
    }
    op.check = read_script(table, "check");
    op.on_load = read_script(table, "on_load");
    if (!op.on_load.empty()) op.extra_inputs.push_back(tidied(op.on_load));
    op.settings = merged(defaults_, read_settings(table));
    if (const toml::node* cuda = table.get("cuda")) read_cuda(*cuda, op);
    if (op.settings.sources.empty()) {
      fail(table, fmt::format("[op.{}] has no `sources`", name),
           "add sources = [\"src/*.cpp\"]; an op that has only CUDA code lists its .cu files there");
    }
    return op;
  }

  static constexpr const char* kAbiAdvice =
      "use abi = \"python\" for PYBIND11_MODULE, \"torch\" for TORCH_LIBRARY, or \"stable\" for STABLE_TORCH_LIBRARY";

  fs::path file_;
  fs::path base_;
  Globber globber_;
  Settings defaults_;
};

}  // namespace

Catalog parse_manifest(std::string_view text, const fs::path& file) {
  return ManifestReader(file).read(parse_toml(text, file));
}

Catalog read_manifest(const fs::path& file, VariableRule variables) {
  std::string text;
  const bool readable = read_pieces(file, [&](std::string_view piece) {
    if ((text += piece).size() <= kManifestLimitBytes) return;
    throw manifest_error(file, 1, fmt::format("the manifest is larger than {} MiB", kManifestLimitBytes >> 20),
                         "check that this is the right file, or split it into several");
  });
  if (!readable) {
    throw usage_error(fmt::format("cannot read the manifest {}: {}", file.string(), std::strerror(errno)),
                      "give --manifest the path of a TOML file");
  }
  Catalog catalog = parse_manifest(text, resolved(file.parent_path()) / file.filename());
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
