#include "machine/toolkit_view.hpp"

#include <fmt/format.h>

#include <set>
#include "machine/compiler.hpp"
#include "machine/driver_stub.hpp"
#include "machine/toolkit_search.hpp"
#include "support/hash.hpp"
#include "support/plain_paths.hpp"
#include "support/quoting.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

using ViewLinks = std::map<fs::path, fs::path>;  // the first that is added under a name stays

bool shares_its_folder(const Toolkit& toolkit) {
  return std::ranges::any_of(Strings{"python3", "c++", "sh"},
                             [&](const std::string& name) { return is_taken(toolkit.home / "bin" / name); });
}

bool is_a_whole_toolkit(const Toolkit& toolkit) {
  const bool has_runtime =
      is_file(toolkit.home / "lib64/libcudart.so") && is_file(toolkit.home / "include/cuda_runtime.h");
  return has_runtime && toolkit.has_math_headers && !shares_its_folder(toolkit) && is_plain(toolkit.home.native());
}

// "libnccl" for libnccl.so.2 and libnccl_static.a.
std::string cuda_library_stem(const fs::path& library) {
  const std::string name = library.filename();
  return name.substr(0, std::min(name.find('.'), name.find("_static")));
}

bool is_cudas_library(const fs::path& library) {
  return search("^lib(cu[^r]|curand|nv|npp|nccl)", library.filename().native()).has_value();
}

void link_library(const fs::path& library, ViewLinks& links) {
  const std::string name = library.filename();
  links.emplace("lib64/" + name, library);
  if (has_text(name, ".so.")) links.emplace("lib64/" + name.substr(0, name.find(".so.")) + ".so", library);
}

void link_own_parts(const Toolkit& toolkit, ViewLinks& links) {
  const bool is_shared = shares_its_folder(toolkit);
  for (const fs::path& program : list_folder(toolkit.home / "bin")) {
    const bool is_cudas =
        search("^(__)?(nv|cuda|cuobj|cu\\+\\+|ptxas|fatbinary|bin2c|crt|compute-)", program.filename().string())
            .has_value();
    if (is_cudas || !is_shared) links.emplace("bin" / program.filename(), program);
  }
  for (const fs::path& folder : toolkit.include_dirs) {
    if (folder.filename() == "cccl") continue;  // it lies in another
    for (const fs::path& header : list_folder(folder)) links.emplace("include" / header.filename(), header);
  }
  for (const fs::path& folder : toolkit.library_dirs) {
    for (const fs::path& stub : list_folder(folder / "stubs")) links.emplace("lib64/stubs" / stub.filename(), stub);
    for (const fs::path& library : list_folder(folder)) {
      if (is_shared ? is_cudas_library(library) : library.filename() != "stubs") link_library(library, links);
    }
  }
  // nvcc, and CMake after it, look for the headers and libraries there.
  for (const fs::path& target : list_folder(toolkit.home / "targets")) {
    const fs::path name = "targets" / target.filename();
    if (has_item(toolkit.include_dirs, resolved(target / "include"))) {
      links.insert({{name / "include", "../../include"}, {name / "lib", "../../lib64"}});
    } else {
      links.emplace(name, target);
    }
  }
  for (const fs::path& part : list_folder(toolkit.home / "nvvm")) links.emplace("nvvm" / part.filename(), part);
  if (!toolkit.stray_nvvm.empty() && !links.contains("nvvm/lib64"))
    links.emplace("nvvm/lib64/libnvvm.so", toolkit.stray_nvvm);
  links.emplace("lib", "lib64");
  for (const fs::path& part : list_folder(toolkit.home)) {
    const bool is_linked = has_item(Strings{"bin", "include", "lib64", "nvvm", "targets"}, part.filename().native());
    if (is_shared ? part.filename() == "version.json" : !is_linked) links.emplace(part.filename(), part);
  }
}

// Adds what a toolkit lacks from other folders that have include/ and lib/ or lib64/.
class ToolkitFiller {
 public:
  ToolkitFiller(const Machine& machine, ViewLinks& links)
      : is_whole_(is_a_whole_toolkit(machine.toolkit)), links_(links) {
    // What a build would have found by itself must not be hidden. Debian's toolkit lies among the system's files.
    if (is_whole_ || machine.toolkit.include_dirs.empty()) {
      header_folders_ = {"/usr/local/include", "/usr/include", "/usr/include/" + machine.cpu.family + "-linux-gnu"};
      library_folders_ = {"/usr/local/lib", "/usr/lib64", "/usr/lib/" + machine.cpu.family + "-linux-gnu"};
      for (const char* name : kHeaderVariables) append(header_folders_, variable_paths(name));
      append(library_folders_, variable_paths("LIBRARY_PATH"));
    }
  }

  // Returns whether it has added a library.
  bool fill_from(const fs::path& home) {
    std::set<std::string> stems;
    for (const auto& [name, target] : links_) {
      if (name.parent_path() == "lib64") stems.insert(cuda_library_stem(name));
    }
    bool has_added = false;
    for (const fs::path& library : list_folder(is_folder(home / "lib64") ? home / "lib64" : home / "lib")) {
      const std::string stem = cuda_library_stem(library);
      if (!is_cudas_library(library) || stems.contains(stem) || !first_with(library_folders_, stem + ".so").empty())
        continue;
      link_library(library, links_);
      has_added = true;
    }
    for (const fs::path& header : list_folder(home / "include")) {
      // A later release has more of the compiler's own headers, and code tests for those.
      if (is_whole_ && search("^(cuda|sm_|cccl)", header.filename().native())) continue;
      const fs::path systems = first_with(header_folders_, header.filename());
      links_.emplace("include" / header.filename(), systems.empty() ? header : systems);
    }
    return has_added;
  }

 private:
  static fs::path first_with(const Paths& folders, const fs::path& name) {
    const auto found = std::ranges::find_if(folders, [&](const fs::path& folder) { return is_taken(folder / name); });
    return found == folders.end() ? fs::path() : *found / name;
  }

  bool is_whole_;
  ViewLinks& links_;
  Paths header_folders_;
  Paths library_folders_;
};

// Empty if the toolkit will do as it is.
ViewLinks links_for(const Machine& machine, const fs::path& build_dir) {
  const Toolkit& toolkit = machine.toolkit;
  const bool is_whole = is_a_whole_toolkit(toolkit);
  ViewLinks links;
  link_own_parts(toolkit, links);
  ToolkitFiller filler(machine, links);
  bool is_filled = false;
  for (const fs::path& wheel : machine.torch.nvidia_dirs) is_filled |= filler.fill_from(wheel);
  if (is_whole && !is_filled) return {};
  // Without opsbuild, nvcc would see the other headers of a conda environment too.
  if (shares_its_folder(toolkit) && toolkit.home != "/usr") {
    for (const fs::path& header : list_folder(toolkit.home / "include"))
      links.emplace("include" / header.filename(), header);
  }
  // NVIDIA's wheels lack libraries such as nvJPEG and NPP, which a project may need or quietly go without.
  for (const fs::path& nvcc : is_whole ? Paths() : installed_nvccs(machine.python)) {
    const fs::path home = nvcc.parent_path().parent_path();
    if (home == "/usr" || !is_file(home / fmt::format("lib64/libcudart.so.{}", Version(toolkit.version).first())))
      continue;
    filler.fill_from(home);
    for (const char* name : {"bin/cuobjdump", "bin/nvdisasm", "bin/nvprune"}) {
      if (is_program(home / name)) links.emplace(name, home / name);
    }
  }
  if (const fs::path stub = driver_stub(machine, build_dir); !stub.empty())
    links.emplace("lib64/stubs/libcuda.so", stub);
  return links;
}

}  // namespace

fs::path toolkit_view(const Machine& machine, const fs::path& build_dir) {
  const Toolkit& toolkit = machine.toolkit;
  ViewLinks links = links_for(machine, build_dir);
  if (links.empty()) return toolkit.home;
  Strings key = {toolkit.version};
  for (const auto& [name, target] : links) append(key, {name, target});
  const fs::path parent = folder_for_nvcc(build_dir) / "toolkits";
  fs::path view = parent / fmt::format("cuda-{}-{}", toolkit.version, hash_words(key).substr(0, 16));
  if (is_folder(view)) return view;

  const ScratchFolder draft(parent);
  // Through a link, nvcc takes the view for its home, and that is what CMake must learn from it. That works only where
  // nvcc finds all its parts from there.
  if (!is_file(toolkit.home / "bin/nvcc.profile") || !is_folder(toolkit.home / "nvvm") || shares_its_folder(toolkit)) {
    links.erase("bin/nvcc");
    write_file(draft.path() / "bin/nvcc",
               fmt::format("#!/bin/sh\nexec {} \"$@\"\n", shell_quote(toolkit.nvcc.string())));
    fs::permissions(draft.path() / "bin/nvcc", fs::perms::owner_exec | fs::perms::group_exec | fs::perms::others_exec,
                    fs::perm_options::add);
  }
  for (const auto& [name, target] : links) replace_link(draft.path() / name, target);
  if (!links.contains("version.json")) {
    write_file(draft.path() / "version.json",
               fmt::format(R"({{"cuda": {{"name": "CUDA SDK", "version": "{}.0"}}}})", toolkit.version));
  }
  std::error_code made_meanwhile;
  fs::rename(draft.path(), view, made_meanwhile);
  return view;
}

}  // namespace opsbuild
