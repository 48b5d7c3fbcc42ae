// A header that was not found: where it is installed, or what its absence shows.
#include <fmt/format.h>

#include "experiment/clue.hpp"
#include "machine/installed.hpp"
#include "machine/libraries.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// The op's folder or, if that lies a little way inside one, its git checkout.
fs::path checkout_of(const fs::path& project) {
  fs::path folder = project;
  for (int up = 0; up < 4 && folder.has_relative_path(); ++up, folder = folder.parent_path()) {
    if (is_taken(folder / ".git") || is_file(folder / ".gitmodules")) return folder;
  }
  return project;
}

std::optional<Finding> empty_submodule(const Clue& clue, const std::string& header) {
  const fs::path checkout = checkout_of(clue.project());
  for (const std::string& line : split(try_read_file(checkout / ".gitmodules").value_or(""), "\r\n")) {
    const auto path = search("^[ \t]*path *= *(.*)", line);
    const fs::path folder = checkout / trim(path ? (*path)[1] : "");
    const auto is_inside = [&](const fs::path& named) { return is_within(named, folder); };
    const bool is_wanted =
        has_text(header, folder.filename().native()) || std::ranges::any_of(clue.include_folders(), is_inside);
    if (!path || !is_wanted || !list_folder(folder).empty()) continue;
    return Finding{fmt::format("{} is a git submodule, and is empty", folder.string()),
                   fmt::format("run `git -C {} submodule update --init --recursive`", shell_quote(checkout.string())),
                   Kind::dev_package_missing};
  }
  return std::nullopt;
}

std::optional<Change> dependency_with(const Clue& clue, const std::string& header) {
  for (const std::string name : kPackageNames) {
    const Paths folders =
        clue.is_defined_by(DefinedBy::manifest) ? find_package(name, clue.machine).include_dirs : Paths();
    if (std::ranges::none_of(folders, [&](const fs::path& folder) { return is_file(folder / header); })) continue;
    Strings flags;
    for (const fs::path& folder : folders) append(flags, {"-isystem", folder});
    return Change{adding(clue.tool(), flags).apply,
                  {Action::add_dependency, {name}},
                  fmt::format("the header `{}` is in {}", header, folders[0].string()),
                  Kind::dev_package_missing};
  }
  return std::nullopt;
}

// `header` ends the file's path, in some letter case.
Change use_of_header(const Clue& clue, const std::string& typed, const std::string& header, const fs::path& file) {
  const std::string& path = file.native();
  const fs::path folder = path.substr(0, path.size() - header.size() - 1);
  const std::string spelled = path.substr(folder.native().size() + 1);
  Change change{adding(clue.tool(), {"-I" + folder.string()}).apply,
                {Action::add_include_folder, {clue.written(folder)}}};
  if (const std::optional<Place> place = clue.own_place(); place && spelled != typed)
    change = editing({place->file, typed, spelled}, fmt::format("write `{}` in {}", spelled, place->file.string()));
  change.cause = fmt::format("the header `{}` is at {}", typed, path);
  change.kind = Kind::dev_package_missing;
  return change;
}

// The first folder of the header's path, which may name a library. Empty if it has none, or begins with `..` or the
// like.
std::string top_folder_of(const std::string& header) {
  return search("^([^./][^/]*)/", header).value_or(Strings(2))[1];
}

// setuptools leaves headers out of a source distribution unless it is told of them.
bool is_left_out_of_archive(const Clue& clue, const std::string& header) {
  if (!is_file(clue.project() / "PKG-INFO") || !has_text(clue.output, '"' + header + '"')) return false;
  bool has_headers = false;
  for_each_file(clue.project(), clue.deadline,
                [&](const fs::path& file) { has_headers |= search("\\.(h|hpp|cuh)$", file.native()).has_value(); });
  return header.starts_with('.') || !has_headers;
}

// A library may have moved the header to another of its folders, or the path may be wrong.
Changes moves_of(const Clue& clue, const std::string& header) {
  const std::optional<Place> place = clue.own_place();
  const std::string top = top_folder_of(header);
  Changes changes;
  for (const fs::path& folder : place&& has_text(header, "/") ? clue.include_folders() : Paths()) {
    if (top.empty() && !clue.is_own_file(folder)) continue;
    for_each_file(clue.is_own_file(folder) ? folder : folder / top, clue.deadline, [&](const fs::path& file) {
      if (file.filename() != fs::path(header).filename() || changes.size() > 2) return;
      const std::string moved = file.lexically_relative(folder);
      changes.push_back(editing({place->file, header, moved},
                                fmt::format("include `{}` in its place, in {}", moved, place->file.string())));
      changes.back().cause = fmt::format("there is no `{}`, but there is {}", header, file.string());
      changes.back().kind = Kind::removed_api;
    });
  }
  return changes;
}

Finding absent_header(const Clue& clue, const std::string& header) {
  Finding finding = clue.guess.finding;
  finding.cause =
      fmt::format("the header `{}` is not in the project, the Python environment or the system's folders", header);
  for (const fs::path& folder : clue.include_folders()) {
    if (!clue.is_own_file(folder) || !list_folder(folder).empty()) continue;
    finding.cause += fmt::format("; the include folder {} is empty or missing", folder.string());
    finding.fix = "fetch what belongs in that folder, as the project's instructions say";
    return finding;
  }
  const std::string top = top_folder_of(header);
  for (const fs::path& folder : top.empty() ? Paths() : clue.include_folders()) {
    if (!is_folder(folder / top) || clue.is_own_file(folder)) continue;
    const bool is_torch = has_item(clue.machine.torch.include_dirs, folder);
    return {fmt::format("{} has no `{}`, so the code is written for another release of it",
                        is_torch ? "torch " + clue.machine.torch.version : (folder / top).string(), header),
            "port the code to this release, or install the one that it was written for", Kind::removed_api};
  }
  if (is_left_out_of_archive(clue, header))
    finding.fix = "if the header is the project's own, this source distribution lacks it; build from the repository";
  return finding;
}

std::optional<Finding> generated_header(const Clue& clue, const std::string& header) {
  std::optional<Finding> finding;
  for_each_file(checkout_of(clue.project()), clue.deadline, [&](const fs::path& file) {
    const std::string name = fs::path(header).filename();
    if (!has_item(Strings{name + ".in", name + ".cmake"}, file.filename().native())) return;
    if (!clue.is_own_file(file) && is_within(file, clue.project())) return;
    finding = {fmt::format("the header `{}` is generated from {}", header, file.string()),
               "run the step of the project's own build that generates it", Kind::dev_package_missing};
  });
  return finding;
}

// The part of a header's path that can name its package, as in nccl/include and include/hdf5.
std::string package_part(const fs::path& file) {
  const std::string folder = file.parent_path();
  const std::string_view include = "/include/";
  const size_t at = folder.find(include);
  if (at != std::string::npos) return folder.substr(0, folder.find('/', at + include.size()));
  const std::string_view packages = "-packages/";
  return has_text(folder, packages) ? folder.substr(0, folder.find('/', folder.find(packages) + packages.size()))
                                    : folder;
}

// Many packages have a config.h. A bare name in quotes means the project's own, unless a package is named after it.
bool is_namesake(const Clue& clue, const std::string& header, const fs::path& file) {
  const bool is_projects =
      clue.is_own_file(file) || (is_within(file, checkout_of(clue.project())) && !is_within(file, clue.project()));
  return !is_projects && !has_text(header, "/") && has_text(clue.output, '"' + header + '"') &&
         !has_text(lowercase(package_part(file)), lowercase(file.stem().native()));
}

}  // namespace

Leads leads_for_header(const Clue& clue) {
  const auto missing = search("error: '?([^:']+)(: No such file|' file not found)", clue.error());
  const std::optional<Place> place = place_in(clue.error());
  if (!missing || !place || clue.guess.trust != Trust::none || clue.work.stage != Stage::compile) return {};
  const std::string typed = (*missing)[1];
  // Another library's header of that name would not do for the compiler's own.
  if (search("/(c\\+\\+|gcc|clang)/", place->file.native())) {
    if (!is_file("/usr/include/" + typed)) return {};
    return {.finding = Finding{fmt::format("/usr/include/{} exists, so the order of the search hides it", typed),
                               "take /usr/include out of every -isystem flag and search path", Kind::bad_setting}};
  }
  if (std::optional<Finding> submodule = empty_submodule(clue, typed)) return {.finding = submodule};
  if (std::optional<Change> dependency = dependency_with(clue, typed)) return {{*dependency}};

  constexpr size_t kTried = 3;
  const std::string header = replace_all(typed, "\\", "/");
  const Paths all = find_installed_header(header, checkout_of(clue.project()), clue.machine, clue.deadline);
  if (all.empty() || !clue.is_own_file(all[0])) {
    if (std::optional<Finding> generated = generated_header(clue, header)) return {.finding = generated};
  }
  if (all.empty()) return {moves_of(clue, header), absent_header(clue, header)};
  Paths files = all;
  std::erase_if(files, [&](const fs::path& file) { return is_namesake(clue, header, file); });
  if (files.empty()) {
    return {.finding =
                Finding{fmt::format("the project has no `{}`; {} may be another package's", header, all[0].string()),
                        "fetch or generate the project's own, or add that file's folder if it is the one meant",
                        Kind::dev_package_missing}};
  }
  Leads leads;
  for (size_t i = 0; i < std::min(files.size(), kTried); ++i) {
    leads.changes.push_back(use_of_header(clue, typed, header, files[i]));
  }
  return leads;
}

}  // namespace opsbuild
