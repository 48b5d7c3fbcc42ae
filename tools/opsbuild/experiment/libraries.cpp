// A library that the linker or the loader has not found, or of which the loader has opened the wrong copy.
#include <fmt/format.h>

#include "experiment/clue.hpp"
#include "machine/installed.hpp"
#include "support/glob.hpp"

namespace opsbuild {
namespace {

Paths installed_copies(const Clue& clue, const std::string& pattern) {
  Paths folders = clue.library_folders();
  if (!clue.attempt.has_link()) folders.push_back(clue.work.library.parent_path());
  append(folders, installed_library_folders(
                      !clue.attempt.has_link() ? clue.work.library.parent_path().parent_path() : clue.project(),
                      clue.machine, clue.machine.toolkit));
  Paths files;
  for (const fs::path& folder : folders) {
    for (const fs::path& file : glob(folder, pattern)) {
      const bool is_usable = file.extension() == ".a" ||
                             try_read_elf(file, Symbols::skip).value_or(Elf()).family == clue.machine.cpu.family;
      const auto is_same = [&](const fs::path& other) { return resolved(other) == resolved(file); };
      if (is_usable && std::ranges::none_of(files, is_same)) files.push_back(file);
    }
  }
  return files;
}

Leads leads_for_link(const Clue& clue, const std::string& name) {
  Leads leads;
  for (const std::string ending : {".so", ".a"}) {
    for (const fs::path& file : installed_copies(clue, fmt::format("lib{}{}", name, ending))) {
      Strings flags = {"-L" + file.parent_path().string()};
      if (ending == ".so") flags.push_back("-Wl,-rpath," + file.parent_path().string());
      leads.changes.push_back(adding(Tool::linker, flags));
      leads.changes.back().cause = fmt::format("{} is not on the linker's path", file.string());
      leads.changes.back().kind = Kind::dev_package_missing;
    }
  }
  if (!leads.changes.empty()) return leads;
  for (const fs::path& file : installed_copies(clue, fmt::format("lib{}.so.*", name))) {
    const auto name_the_file = [=](Attempt& attempt) {
      attempt.link = attempt.link.rewritten([&](Option& option) {
        if (option.role == Role::library && option.value == name) option = {Role::input, file, Dialect::cc, {""}};
        return true;
      });
    };
    leads.changes.push_back({name_the_file, fmt::format("write {} for -l{}", file.string(), name),
                             fmt::format("there is no lib{}.so, but only {}", name, file.string()),
                             Kind::dev_package_missing, false, true});
  }
  return leads;
}

Leads leads_for_absent_library(const Clue& clue, const std::string& name) {
  Leads leads;
  for (const fs::path& file : installed_copies(clue, name)) {
    const std::string folder = file.parent_path();
    const size_t first = leads.changes.size();
    if (clue.attempt.has_link()) leads.changes.push_back(adding(Tool::linker, {"-Wl,-rpath," + folder}));
    leads.changes.push_back(clue.putting_first("LD_LIBRARY_PATH", folder));
    for (size_t i = first; i < leads.changes.size(); ++i) leads.changes[i].cause = "that library is in " + folder;
  }
  const Paths others = installed_copies(clue, name.substr(0, name.find(".so")) + ".so*");
  if (leads.changes.empty() && !others.empty()) {
    leads.finding = clue.guess.finding;
    leads.finding->cause = fmt::format("only another version is installed: {}", resolved(others[0]).string());
  }
  return leads;
}

Leads leads_for_version(const Clue& clue, const fs::path& opened, const std::string& version) {
  Leads leads;
  // A C library works only with the loader that came with it.
  if (version.starts_with("GLIBC_")) return leads;
  for (const fs::path& file : installed_copies(clue, opened.filename())) {
    if (!has_item(try_read_elf(file, Symbols::skip).value_or(Elf()).defined_versions, version)) continue;
    leads.changes.push_back(clue.putting_first("LD_PRELOAD", file));
    leads.changes.back().cause = fmt::format("{} has {}", file.string(), version);
    leads.changes.back().is_workaround = true;
  }
  return leads;
}

}  // namespace

Leads leads_for_library(const Clue& clue) {
  if (clue.guess.trust == Trust::all) return {};
  if (clue.work.stage == Stage::link) {
    const auto name = search("(cannot find|unable to find library) -l([A-Za-z0-9_+.-]*[A-Za-z0-9_+])", clue.output);
    return name ? leads_for_link(clue, (*name)[2]) : Leads();
  }
  if (clue.work.stage != Stage::load) return {};
  if (const auto name = search("([^ :/]+): cannot open shared object file", clue.output)) {
    return leads_for_absent_library(clue, (*name)[1]);
  }
  if (const auto version = search("(/[^:]+): version .([A-Za-z0-9_.]+). not found", clue.output)) {
    return leads_for_version(clue, (*version)[1], (*version)[2]);
  }
  // A library that is there from the start gets its thread-local memory with the program's.
  if (const auto large = search("(/[^:]+): cannot allocate memory in static TLS block", clue.output)) {
    if ((*large)[1] != clue.library || !clue.attempt.has_link())
      return {{clue.putting_first("LD_PRELOAD", (*large)[1])}};
  }
  return {};
}

}  // namespace opsbuild
