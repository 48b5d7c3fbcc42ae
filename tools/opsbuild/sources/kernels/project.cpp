#include "sources/kernels/project.hpp"

#include <fmt/format.h>

#include <sstream>

#include "sources/manifest/list_reader.hpp"
#include "support/glob.hpp"
#include "support/json.hpp"

namespace opsbuild {
namespace {

constexpr const char* kVersionPattern = "^[0-9]{1,4}(\\.[0-9]{1,4}){0,2}$";

Strings all_backends() {
  return {"cann", "cpu", "cuda", "metal", "neuron", "rocm", "tpu", "xpu"};
}

// The editions differ only in keys that were added or renamed, so one reader takes the keys of all. Call `read` once.
class BuildFileReader : ListReader {
 public:
  explicit BuildFileReader(const fs::path& file) : ListReader(file, {}) {}

  KernelProject read(const toml::table& root) {
    if (root.contains("schema"))
      fail(root, "this is a manifest of opsbuild's", "give it to --manifest in place of --from");
    if (!root.contains("general"))
      fail(root, "there is no [general] table", "name a kernel-builder project's build.toml");
    project_.file = file_;
    const toml::table& general = as_table(*root.get("general"), "general");
    read_general(general);
    check_keys(root, {"general", "torch", "kernel", "torch-noarch", "tvm-ffi", "mlx-noarch"}, "at the top level");
    if (root.contains("tvm-ffi"))
      fail(*root.get("tvm-ffi"), "opsbuild builds only torch extensions, and this one uses TVM FFI",
           "use kernel-builder");
    if (!root.contains("torch"))
      fail(root, "the project has no [torch] table, so it is pure Python and has nothing to compile",
           "use kernel-builder to package it");
    read_torch(as_table(*root.get("torch"), "torch"));
    if (const toml::node* kernels = root.get("kernel")) {
      for (const auto& [name, node] : as_table(*kernels, "kernel.NAME"))
        read_kernel(as_table(node, "kernel.NAME"), name.str());
    }
    for (const std::string& backend : project_.backends) {
      const toml::table* own = general.get_as<toml::table>(backend);
      for (const toml::table* table : {&general, own}) {
        if (table != nullptr) add_depends(*table, backend);
      }
    }
    return std::move(project_);
  }

 private:
  Strings texts(const toml::table& table, const char* key) const {
    Strings items;
    for (const toml::node* item : items_of(table, key)) items.push_back(as_text(*item, key));
    return items;
  }

  Strings read_flags(const toml::table& table, const char* key, Dialect dialect) const {
    Strings flags;
    for (const toml::node* item : items_of(table, key)) {
      refuse_several_flags(*item, as_text(*item, key), dialect, flags);
      flags.push_back(as_text(*item, key));
    }
    return flags;
  }

  std::string read_choice(const toml::node& node, const char* key, const Strings& choices) const {
    std::string text = lowercase(as_text(node, key));
    if (!has_item(choices, text))
      fail(node, fmt::format("`{}` cannot be \"{}\"", key, text), "use " + join_prose(choices, "or"));
    return text;
  }

  void read_general(const toml::table& table) {
    const int64_t edition = table["edition"].value_or(table.contains("edition") ? 0 : 4);
    if (edition > 6)
      fail(*table.get("edition"), fmt::format("edition {} is newer than this opsbuild", edition), "upgrade opsbuild");
    if (edition < 3 || !table.contains("backends")) {
      fail(table, "[general] has no `backends`, or names an edition before 3",
           "opsbuild reads editions 3 to 6; run `kernel-builder update-build`");
    }
    check_keys(table,
               {"name", "version", "edition", "license", "upstream", "source", "backends", "hub", "build-layout",
                "python-depends", "kernel-depends", "cuda", "rocm", "metal", "neuron", "tpu", "xpu", "cpu"},
               "in [general]");
    project_.name = read_text(table, "name", "^[a-z][-a-z0-9]*[a-z0-9]$", "my-kernel");  // `kernels` loads no other
    if (project_.name.empty()) fail(table, "[general] has no `name`", "add name = \"my-kernel\"");
    project_.version = table["version"].value_exact<int64_t>().value_or(table.contains("version") ? -1 : 0);
    if (project_.version < 0 || project_.version > 999'999)
      fail(*table.get("version"), "`version` must be a whole number", "write it like version = 1");
    project_.license = read_text(table, "license", ".", "Apache-2.0");
    for (const toml::node* item : items_of(table, "backends"))
      append_new(project_.backends, read_choice(*item, "backends", all_backends()));
    if (!has_item(project_.backends, "cpu") && !has_item(project_.backends, "cuda")) {
      fail(*table.get("backends"),
           fmt::format("opsbuild builds only cpu and cuda, and the project has {}",
                       project_.backends.empty() ? "no backend" : join_prose(project_.backends)),
           "use kernel-builder for it");
    }
    if (const toml::node* node = table.get("cuda")) {
      const toml::table& cuda = as_table(*node, "general.cuda");
      check_keys(cuda, {"minver", "maxver", "python-depends", "kernel-depends"}, "in [general.cuda]");
      project_.min_cuda = read_text(cuda, "minver", kVersionPattern, "12.8");
      project_.max_cuda = read_text(cuda, "maxver", kVersionPattern, "13.0");
    }
  }

  void add_depends(const toml::table& table, const std::string& backend) {
    append(project_.python_depends[backend], texts(table, "python-depends"));
    Json all = parse_as<Json>(project_.kernel_depends[backend]).value_or(Json::array());
    for (const toml::node* item : items_of(table, "kernel-depends")) {
      std::ostringstream text;
      text << toml::json_formatter(*item);
      all.push_back(parse_json(text.str()));
    }
    project_.kernel_depends[backend] = to_text(all);
  }

  KernelPart read_part(const toml::table& table) const {
    KernelPart part;
    Settings& settings = part.group.settings;
    for (const toml::node* item : items_of(table, "src")) {
      const fs::path file = tidied(base_ / as_text(*item, "src"));
      const std::string ending = file.extension();
      const bool is_source = has_item(Strings{".cpp", ".cc", ".cxx", ".c", ".cu", ".S"}, ending);
      if (is_source && !is_file(file))
        fail(*item, fmt::format("there is no file {}", file.string()), "paths are relative to build.toml");
      if (is_file(file)) (is_source ? settings.sources : part.headers).push_back(file);
      if (ending == ".c") settings.c_sources.push_back(file);
    }
    for (const std::string& folder : texts(table, "include")) settings.include_dirs.push_back(tidied(base_ / folder));
    settings.cxx_flags = read_flags(table, "cxx-flags", Dialect::cc);
    settings.nvcc_flags = read_flags(table, "cuda-flags", Dialect::nvcc);
    return part;
  }

  void read_torch(const toml::table& table) {
    check_keys(table, {"src", "include", "pyext", "minver", "maxver", "stable-abi", "cxx-flags"}, "in [torch]");
    project_.parts.push_back(read_part(table));
    if (project_.parts[0].group.settings.sources.empty())
      fail(table, "[torch] has no source in `src`", "list the file with the bindings");
    project_.min_torch = read_text(table, "minver", kVersionPattern, "2.9");
    project_.max_torch = read_text(table, "maxver", kVersionPattern, "2.12");
    const toml::table* by_backend = table.get_as<toml::table>("stable-abi");
    if (by_backend != nullptr) check_keys(*by_backend, all_backends(), "in `stable-abi`");
    for (const std::string& backend : project_.backends) {
      project_.stable_abi[backend] =
          read_text(by_backend != nullptr ? *by_backend : table, by_backend != nullptr ? backend.c_str() : "stable-abi",
                    kVersionPattern, "2.10");
    }
    Strings endings = table.contains("pyext") ? texts(table, "pyext") : Strings{"pyi"};
    endings.emplace_back("py");
    for (const fs::path& file : glob(project_.package_folder(), "**/*")) {
      const auto ends_so = [&](const std::string& ending) { return file.native().ends_with("." + ending); };
      if (is_file(file) && std::ranges::any_of(endings, ends_so)) project_.package_files.push_back(file);
    }
    if (!is_file(project_.package_folder() / "__init__.py")) {
      fail(table, fmt::format("there is no {}", (project_.package_folder() / "__init__.py").string()),
           "the package's folder has the project's name, with `_` for `-`");
    }
  }

  void read_kernel(const toml::table& table, std::string_view name) {
    if (table.contains("language") == table.contains("backend"))
      fail(table, fmt::format("[kernel.{}] must have either `backend` or `language`", name),
           "write backend = \"cuda\" or, from edition 6 on, language = \"cpp-cuda\"");
    const std::string language =
        table.contains("backend")
            ? "cpp-" + read_choice(*table.get("backend"), "backend", {"cpu", "cuda", "metal", "rocm", "xpu"})
            : read_choice(*table.get("language"), "language",
                          {"cpp-cpu", "cpp-cuda", "cpp-metal", "cpp-rocm", "cpp-xpu", "rust-cpu", "rust-cuda-oxide",
                           "rust-cutile"});
    if (language.starts_with("rust-"))
      return append_new(project_.rust_backends, language == "rust-cpu" ? "cpu" : "cuda");
    const std::string backend = language.substr(language.find('-') + 1);
    if (backend != "cpu" && backend != "cuda") return;
    check_keys(table,
               {"backend", "language", "src", "include", "depends", "cxx-flags", "cuda-flags", "cuda-capabilities",
                "cuda-minver"},
               fmt::format("in [kernel.{}]", name));
    for (const char* key : {"cuda-flags", "cuda-capabilities", "cuda-minver"}) {
      if (backend == "cpu" && table.contains(key))
        fail(*table.get(key), fmt::format("[kernel.{}] is for the CPU, and has `{}`", name, key),
             "leave that key out, or make it a CUDA kernel");
    }
    KernelPart part = read_part(table);
    part.backend = backend;
    part.min_cuda = read_text(table, "cuda-minver", kVersionPattern, "12.8");
    for (const toml::node* item : items_of(table, "cuda-capabilities")) {
      const std::optional<Arch> arch = parse_arch(as_text(*item, "cuda-capabilities"));
      if (!arch) fail(*item, "this is not a GPU architecture", "write it like \"8.0\" or \"9.0a\"");
      part.group.archs.push_back(*arch);
    }
    for (const toml::node* item : items_of(table, "depends")) {
      const std::string text = as_text(*item, "depends");
      if (const auto release = search("^cutlass_([0-9]+)_([0-9]+)$", text)) {
        part.cutlass.push_back((*release)[1] + "." + (*release)[2]);
      } else if (text != "torch" && text != "torch-stable-abi-shim") {
        fail(*item, fmt::format("opsbuild does not know the dependency \"{}\"", text),
             "it knows torch, torch-stable-abi-shim and cutlass_X_Y");
      }
    }
    project_.parts.push_back(std::move(part));
  }

  KernelProject project_;
};

}  // namespace

KernelProject read_kernel_project(const fs::path& file) {
  const std::string text = read_toml_text(file, "--from");
  const fs::path real = resolved(file.parent_path()) / file.filename();
  KernelProject project = BuildFileReader(real).read(parse_toml(text, real));
  project.text = text;
  return project;
}

}  // namespace opsbuild
