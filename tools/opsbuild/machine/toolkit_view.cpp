#include "machine/toolkit_view.hpp"

#include <fmt/format.h>

#include "machine/driver_stub.hpp"
#include "support/hash.hpp"
#include "support/plain_paths.hpp"
#include "support/quoting.hpp"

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

ViewLinks links_for(const Machine& machine, const fs::path& build_dir) {
  const Toolkit& toolkit = machine.toolkit;
  ViewLinks links;
  for (const fs::path& program : list_folder(toolkit.home / "bin")) {
    const bool is_cudas =
        search("^(__)?(nv|cuda|cuobj|cu\\+\\+|ptxas|fatbinary|bin2c|crt|compute-)", program.filename().string())
            .has_value();
    if (is_cudas || !shares_its_folder(toolkit)) links.emplace("bin" / program.filename(), program);
  }
  Paths includes = toolkit.include_dirs;
  std::erase_if(includes, [](const fs::path& folder) { return folder.filename() == "cccl"; });  // it lies in another
  Paths libraries = toolkit.library_dirs;
  for (const fs::path& wheel : machine.torch.nvidia_dirs) {
    includes.push_back(wheel / "include");
    libraries.push_back(wheel / "lib");
  }
  // Without opsbuild, nvcc would see the other headers of a conda environment too.
  if (shares_its_folder(toolkit) && toolkit.home != "/usr") includes.push_back(toolkit.home / "include");
  // Debian's headers lie among the system's, and those of the wheels must not hide them.
  const bool is_debians = toolkit.include_dirs.empty();
  for (const fs::path& folder : includes) {
    for (const fs::path& header : list_folder(folder)) {
      const fs::path systems = "/usr/include" / header.filename();
      links.emplace("include" / header.filename(), is_debians && is_taken(systems) ? systems : header);
    }
  }
  for (const fs::path& folder : libraries) {
    for (const fs::path& library : list_folder(folder)) {
      const std::string name = library.filename();
      if (!search("^lib(cu[^r]|curand|nv|npp|nccl)", name)) continue;
      links.emplace("lib64" / library.filename(), library);
      if (has_text(name, ".so.")) links.emplace("lib64/" + name.substr(0, name.find(".so.")) + ".so", library);
    }
  }
  if (const fs::path stub = driver_stub(machine, build_dir); !stub.empty())
    links.emplace("lib64/stubs/libcuda.so", stub);
  for (const char* name : {"targets", "version.json"}) {
    if (is_taken(toolkit.home / name)) links.emplace(name, toolkit.home / name);
  }
  for (const fs::path& part : list_folder(toolkit.home / "nvvm")) links.emplace("nvvm" / part.filename(), part);
  if (!toolkit.stray_nvvm.empty() && !links.contains("nvvm/lib64"))
    links.emplace("nvvm/lib64/libnvvm.so", toolkit.stray_nvvm);
  links.emplace("lib", "lib64");
  return links;
}

}  // namespace

fs::path toolkit_view(const Machine& machine, const fs::path& build_dir) {
  const Toolkit& toolkit = machine.toolkit;
  if (is_a_whole_toolkit(toolkit)) return toolkit.home;
  ViewLinks links = links_for(machine, build_dir);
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
