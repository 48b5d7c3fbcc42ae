#include "machine/installed.hpp"

#include "support/glob.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

Paths environments_of(const Platform& platform) {
  Paths roots;
  for (const fs::path& root :
       {platform.python.environment, platform.python.base_environment, fs::path(variable("CONDA_PREFIX"))}) {
    if (!root.empty() && root != "/usr") append_new(roots, root);
  }
  return roots;
}

// Cross compilers keep whole sets of headers, and so do C libraries other than glibc.
bool is_for_another_system(const fs::path& file, const Cpu& cpu) {
  const auto system = search("/([a-z0-9_]+)-([a-z]+-)?(linux-[a-z]+|mingw32)/", file.native());
  return system && ((*system)[1] != cpu.family || (*system)[3] != "linux-gnu");
}

}  // namespace

void for_each_file(const fs::path& root, Deadline deadline, const std::function<void(const fs::path&)>& visit) {
  const Deadline end = deadline.at_most(3);
  std::error_code error;
  fs::recursive_directory_iterator entry(root, fs::directory_options::skip_permission_denied, error);
  for (; !error && entry != decltype(entry)() && !end.has_passed(); entry.increment(error)) {
    throw_if_interrupted();
    const std::string name = entry->path().filename();
    std::error_code unreadable;
    if (name.starts_with('.') || name == "__pycache__") {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file(unreadable)) {
      visit(entry->path());
    }
  }
}

Paths find_installed_header(const std::string& header, const fs::path& project, const Machine& machine,
                            Deadline deadline) {
  Paths environment = machine.python.search_path;
  for (const fs::path& root : environments_of(machine)) append(environment, {root / "include", root / "targets"});
  append(environment, {machine.torch.root, machine.toolkit.home});
  const std::string ending = lowercase("/" + header);
  Paths found;
  for (const Paths& roots : {Paths{project}, environment, Paths{"/usr/include", "/usr/local/include"},
                             Paths{"/usr/local", "/usr/lib", "/opt"}}) {
    for (const fs::path& root : roots) {
      for_each_file(root, deadline, [&](const fs::path& file) {
        if (lowercase(file.native()).ends_with(ending) && !is_for_another_system(file, machine.cpu))
          append_new(found, file);
      });
    }
    if (!found.empty()) break;
  }
  std::ranges::stable_sort(found, {}, [](const fs::path& file) { return file.native().size(); });
  return found;
}

Paths installed_library_folders(const fs::path& project, const Platform& platform, const Toolkit& toolkit) {
  Globber globber;
  Paths folders;
  const auto add = [&](const fs::path& base, const Strings& patterns) {
    for (const std::string& pattern : base.empty() ? Strings() : patterns) {
      for (const fs::path& folder : pattern.empty() ? Paths{base} : globber.expand(base, pattern)) {
        if (is_folder(folder) && folder.filename() != "stubs") append_new(folders, folder);
      }
    }
  };
  add(project, {"", "*", "*/lib*", "*/build*", "*/*/lib*", "*/*/build*"});
  for (const Paths& named : {platform.torch.library_dirs, toolkit.library_dirs, variable_paths("LD_LIBRARY_PATH"),
                             variable_paths("LIBRARY_PATH")}) {
    for (const fs::path& folder : named) add(folder, {""});
  }
  for (const fs::path& wheel : platform.torch.nvidia_dirs) add(wheel, {"lib"});
  for (const fs::path& root : environments_of(platform)) add(root, {"lib", "lib64"});
  const std::string multiarch = "lib/" + platform.cpu.family + "-linux-gnu";
  add("/usr", {multiarch, "lib64", "lib", "local/lib", "local/lib64", multiarch + "/*", multiarch + "/*/*"});
  add("/", {"usr/local/*/lib", "usr/local/*/lib64", "opt/*/lib", "opt/*/lib64"});
  for (const fs::path& packages : platform.python.search_path) add(packages, {"*/lib", "*/lib64", "*.libs"});
  return folders;
}

}  // namespace opsbuild
