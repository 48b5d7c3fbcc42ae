#include "sources/setuptools/commands.hpp"

#include <fmt/format.h>

#include <set>

#include "machine/compiler.hpp"
#include "plan/commands.hpp"
#include "plan/project_archs.hpp"
#include "plan/targets.hpp"

namespace opsbuild {
namespace {

// Each file is read once, however many sources include it.
class TorchUse {
 public:
  // Whether the file, or a header of its project, includes a part of torch outside the stable ABI. This goes by the
  // text alone. If it errs, the compile fails, and the project's own command is run.
  bool reaches_torch(const fs::path& source, const Strings& flags) {
    Paths folders;
    for (size_t i = 0; i < flags.size(); ++i) {
      if (const auto at = folder_in_flag(flags[i], i == 0 ? "" : flags[i - 1]))
        folders.emplace_back(flags[i].substr(*at));
    }
    std::set<fs::path> seen = {source};
    for (Paths waiting = {source}; !waiting.empty();) {
      const fs::path file = waiting.back();
      waiting.pop_back();
      for (const std::string& name : included_by(file)) {
        if (name.starts_with("torch/csrc/stable/") || name.starts_with("torch/headeronly/") ||
            has_text(name, "aoti_torch/c/"))
          continue;
        if (name.starts_with("torch/") || name.starts_with("ATen/") || name.starts_with("c10/")) return true;
        fs::path found = file.parent_path() / name;
        for (auto folder = folders.begin(); folder != folders.end() && !is_file(found); ++folder)
          found = *folder / name;
        if (is_file(found) && seen.insert(resolved(found)).second) waiting.push_back(found);
      }
    }
    return false;
  }

 private:
  const Strings& included_by(const fs::path& file) {
    const auto [entry, is_new] = includes_.try_emplace(file);
    for (const std::string& line : split(is_new ? try_read_file(file).value_or("") : "", "\r\n")) {
      const auto name =
          has_text(line, "include") ? search("^[ \t]*#[ \t]*include[ \t]*[<\"]([^>\"]+)", line) : std::nullopt;
      if (name) entry->second.push_back((*name)[1]);
    }
    return entry->second;
  }

  std::map<fs::path, Strings> includes_;
};

class CommandReader {
 public:
  CommandReader(const SourceContext& context, std::vector<Problem>& warnings)
      : machine_(context.machine), gpus_(context.targets.gpus), warnings_(warnings) {}

  void add_compile(const Json& command, Settings& settings) {
    const std::string source = command.at("source");
    Strings flags = flags_of(command);
    Group group;
    group.settings.sources = {source};
    if (command.at("language") == "c") {
      group.settings.c_flags = flags;
      std::erase_if(group.settings.c_flags,
                    [](const std::string& flag) { return flag.starts_with("-std=") && has_text(flag, "++"); });
      settings.c_sources.push_back(source);
    } else if (is_cuda_source(source)) {
      group.settings.nvcc_flags = with_archs(with_standard(flags, source));
    } else {
      group.settings.cxx_flags = group.settings.c_flags = with_standard(flags, source);
    }
    settings.sources.push_back(source);
    settings.groups.push_back(group);
  }

  static Strings flags_of(const Json& command) {
    return with_absolute_paths(command.at("flags"), command.at("folder").get<std::string>());
  }

  Strings with_archs(const Strings& flags) {
    if (gpus_.problem) return flags;
    const AdaptedFlags adapted = with_usable_archs(flags, gpus_, machine_);
    if (!adapted.unknown_archs.empty()) append_new(warnings_, archs_left_out(adapted.unknown_archs, machine_.toolkit));
    return adapted.flags;
  }

 private:
  Strings with_standard(Strings flags, const fs::path& source) {
    for (size_t i = 1; i < flags.size(); ++i) {
      if (flags[i - 1] != "-std" && flags[i - 1] != "--std") continue;
      flags[i - 1] += "=" + flags[i];
      flags.erase(flags.begin() + static_cast<long>(i));
    }
    const auto is_standard = [](const std::string& flag) {
      return flag.starts_with("-std=") || flag.starts_with("--std=");
    };
    const auto last = std::find_if(flags.rbegin(), flags.rend(), is_standard);
    if (last == flags.rend() || !is_older_standard(*last, machine_.torch.lowest_standard) ||
        !torch_use_.reaches_torch(source, flags)) {
      return flags;
    }
    append_new(warnings_, old_standard_warning(*last, machine_.torch));
    const std::string standard =
        fmt::format("-std={}++{}", has_text(*last, "gnu") ? "gnu" : "c", machine_.torch.standard());
    std::ranges::replace_if(flags, is_standard, standard);
    return flags;
  }

  const Machine& machine_;
  const GpuTargets& gpus_;
  std::vector<Problem>& warnings_;
  TorchUse torch_use_;
};

}  // namespace

bool SetuptoolsSource::may_use_cuda() const {
  return std::ranges::any_of(order_.at("extensions"), [](const Json& extension) {
    return std::ranges::any_of(extension.at("compiles"),
                               [](const Json& command) { return is_cuda_source(command.at("source")); });
  });
}

Catalog SetuptoolsSource::read(const SourceContext& context) const {
  Catalog catalog{.ops = {}, .description = "the project's extensions"};
  CommandReader reader(context, left_out_);
  for (const Json& extension : order_.at("extensions")) {
    Op& op = catalog.ops.emplace_back();
    op.name = op.module = extension.at("name");
    op.abi = Abi::python;
    op.product = Product::objects;
    for (const auto& [name, folder] : order_.at("folders").items())
      op.linked_folders["opsbuild." + name] = folder.get<std::string>();
    op.root = op.linked_folders.at("opsbuild.src");
    op.origin = setup_py_origin(op.root);
    op.object_scope = order_.at("project");
    for (const Json& command : extension.at("compiles")) reader.add_compile(command, op.settings);
    if (!extension.at("device_link").is_null())
      op.device_link_flags = reader.with_archs(CommandReader::flags_of(extension["device_link"]));
  }
  return catalog;
}

}  // namespace opsbuild
