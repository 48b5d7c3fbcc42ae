#include "packages/installed.hpp"

#include <charconv>
#include <set>

#include "packages/metadata.hpp"
#include "support/json.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

std::optional<std::string> try_read_installers_file(const fs::path& file) {
  constexpr size_t kLimitBytes = 64 << 20;
  return try_read_stored(file, kLimitBytes);
}

std::string installers_text(const fs::path& file) {
  return try_read_installers_file(file).value_or("");
}

PackageOrigin read_package_origin(const fs::path& info) {
  const Json json = parse_json(installers_text(info / "direct_url.json"));
  try {
    if (!json.is_object()) return {};
    const Json vcs = json.value("vcs_info", Json::object());
    return {.url = json.value("url", ""),
            .subdirectory = json.value("subdirectory", ""),
            .vcs = vcs.value("vcs", ""),
            .commit = vcs.value("commit_id", ""),
            .is_editable = json.value("dir_info", Json::object()).value("editable", false),
            .hash = json.value("archive_info", Json::object()).value("hash", "")};
  } catch (const Json::exception&) {
    return {};
  }
}

// `stem` is the path of a Python package, or of a module without its ending.
void add_libraries_at(const fs::path& stem, InstalledPackage& package) {
  std::vector<InstalledFile> found = libraries_below(stem);
  for (const fs::path& file : is_folder(stem) ? Paths() : list_folder(stem.parent_path())) {
    const std::string name = file.filename();
    if (name.starts_with(stem.filename().string() + ".") && is_named_as_library(name)) found.push_back({file});
  }
  for (const InstalledFile& library : found) append_new(package.libraries, library);
}

// For a package with no list of its files. `folder` is on sys.path.
void add_libraries_by_import_name(const fs::path& folder, InstalledPackage& package) {
  Strings names = split(installers_text(package.info / "top_level.txt"), "\r\n");
  if (names.empty()) names = {replace_all(canonical_package_name(package.name), "-", "_"), package.name};
  for (const std::string& name : names) {
    if (name.starts_with('.') || has_text(name, "/")) continue;
    add_libraries_at(folder / name, package);
    if (is_folder(folder / (name + ".libs"))) add_libraries_at(folder / (name + ".libs"), package);
  }
}

// A .pth file lists folders for sys.path. A finder is Python code that has the paths of the modules in quotes.
void follow_editable_pointer(const fs::path& file, InstalledPackage& package) {
  for (const std::string& line : split(installers_text(file), "\r\n")) {
    if (file.extension() == ".py") {
      if (line.starts_with("NAMESPACES")) continue;
      for (const std::string& word : split(line, "'\"")) {
        if (word.starts_with('/') && is_named_as_library(word)) append_new(package.libraries, {word});
        if (word.starts_with('/') && line.starts_with("MAPPING")) add_libraries_at(word, package);
      }
    } else if (line.starts_with('/')) {
      add_libraries_by_import_name(line, package);
      for (const fs::path& inner : list_folder(line)) {
        if (is_file(inner / "__init__.py") && !is_file(package.info / "top_level.txt"))
          add_libraries_at(inner, package);
      }
    }
  }
}

void read_wheels_files(InstalledPackage& package) {
  const std::optional<std::string> text = try_read_installers_file(package.info / "RECORD");
  // A system's own package manager leaves RECORD out, so that pip does not uninstall the package.
  RecordedFiles recorded = text ? parse_record_file(*text) : RecordedFiles();
  if (!text && (package.installer == "pip" || package.installer == "uv")) recorded.fault = "is missing or unreadable";
  package.record_fault = recorded.fault;
  if (!text || !recorded.fault.empty()) return add_libraries_by_import_name(package.root, package);
  for (InstalledFile& library : recorded.libraries) {
    // A pack's libraries are ops, of which only the variant that fits is loaded.
    if (library.path.native().starts_with("opsbuild_prefix/")) continue;
    library.path = (package.root / library.path).lexically_normal();
    package.libraries.push_back(std::move(library));
  }
  for (const std::string& pointer : package.origin.is_editable ? recorded.pointers : Strings())
    follow_editable_pointer(package.root / pointer, package);
}

// The strings of one list in a conda record. Most of such a file is hashes, which are not worth parsing.
Strings conda_list(std::string_view text, const std::string& key) {
  Strings items;
  size_t at = text.find("\"" + key + "\":");
  if (at != std::string_view::npos) at = text.find('[', at);
  while (at != std::string_view::npos) {
    const size_t start = text.find_first_of("\"]", at + 1);
    if (start == std::string_view::npos || text[start] == ']') break;
    at = text.find('"', start + 1);
    items.emplace_back(text.substr(start + 1, at - start - 1));
  }
  return items;
}

// For two records of one name, of which `earlier` comes first on the search path.
bool is_better_record(const InstalledPackage& package, const InstalledPackage& earlier) {
  // An installer's own record says more than the .egg-info that a build has left among the sources.
  if (package.root != earlier.root) {
    return package.origin.is_editable && earlier.origin.is_editable && package.info.extension() == ".dist-info" &&
           earlier.info.extension() != ".dist-info";
  }
  // One release was installed over another, as by --ignore-installed or --target, and the files are the later one's.
  std::error_code has_none;
  return std::is_gt(fs::last_write_time(package.info / "RECORD", has_none) <=>
                    fs::last_write_time(earlier.info / "RECORD", has_none));
}

using PackagesByName = std::map<std::string, InstalledPackage>;

// conda's record has all of a package's files, also those outside site-packages, so it replaces the RECORD.
void add_conda_package(const fs::path& record, const fs::path& environment, PackagesByName& packages) {
  Strings parts = split(record.stem().native(), "-");  // NAME-VERSION-BUILD
  if (record.extension() != ".json" || parts.size() < 3) return;
  const std::string version = parts[parts.size() - 2];
  parts.resize(parts.size() - 2);
  const std::string name = join(parts, "-");
  const std::string text = installers_text(record);
  InstalledPackage own{.name = name, .version = version, .root = environment};
  InstalledPackage* package = &own;
  std::vector<InstalledFile> libraries;
  for (const std::string& file : conda_list(text, "files")) {
    // The linker's stand-ins for the driver and for the C library are never loaded.
    if (is_named_as_library(file) && !has_text(file, "/stubs/") && !has_text(file, "/sysroot/"))
      libraries.push_back({environment / file});
    if (!file.ends_with(".dist-info/METADATA") && !file.ends_with(".egg-info/PKG-INFO")) continue;
    const fs::path info = (environment / file).parent_path();
    if (info.parent_path().filename() != "site-packages") continue;
    const std::string stem = info.stem();
    const auto found = packages.find(canonical_package_name(stem.substr(0, stem.find('-'))));
    // Another installer has replaced it, or has put another copy in front of it.
    if (found == packages.end() || resolved(found->second.info) != resolved(info) || found->second.installer == "uv" ||
        found->second.installer == "pip") {
      return;
    }
    package = &found->second;
  }
  package->installer = "conda";
  package->conda_name = name;
  package->libraries = libraries;
  package->origin = {};  // it is a folder on conda's build machine
  package->is_built_from_source = false;
  package->record_fault.clear();
  for (const std::string& needed : conda_list(text, "depends")) {
    const Strings words = split(needed, " ");  // NAME VERSIONS BUILD
    if (words.size() > 1 && words[0] == "pytorch" && words[1] != "*")
      package->requirements.insert(package->requirements.begin(), "torch" + words[1]);
  }
  if (package == &own && !libraries.empty()) packages.emplace(canonical_package_name(name), own);
}

}  // namespace

fs::path PackageOrigin::local_path() const {
  const size_t start = url.starts_with("file://") ? url.find('/', 7) : std::string::npos;
  std::string path;
  for (size_t at = start; at < url.size(); ++at) {
    uint8_t byte = 0;
    const char* const digits = url.data() + at + 1;
    const bool is_escape =
        url[at] == '%' && at + 2 < url.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    path += is_escape ? static_cast<char>(byte) : url[at];
    if (is_escape) at += 2;
  }
  return path;
}

std::vector<InstalledFile> libraries_below(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error);
  for (; !error && entry != decltype(entry)(); entry.increment(error)) {
    throw_if_interrupted();
    const std::string name = entry->path().filename();
    if (name == ".git" || name == "__pycache__") entry.disable_recursion_pending();
    if (is_named_as_library(name) && !is_folder(entry->path())) files.insert(entry->path());
  }
  std::vector<InstalledFile> libraries;
  libraries.reserve(files.size());
  for (const fs::path& file : files) libraries.push_back({file});
  return libraries;
}

InstalledPackage read_installed_package(const fs::path& info) {
  const bool is_wheel = info.extension() == ".dist-info";
  const std::string metadata = installers_text(info / (is_wheel ? "METADATA" : "PKG-INFO"));
  const Strings name_parts = split(info.stem().native(), "-");
  const auto field = [&](const char* key, size_t part) {
    const Strings values = metadata_values(metadata, key);
    return !values.empty() && !values[0].empty() ? values[0] : part < name_parts.size() ? name_parts[part] : "";
  };
  InstalledPackage package{.name = field("Name", 0),
                           .version = field("Version", 1),
                           .root = info.parent_path(),
                           .info = info,
                           .installer = trim(installers_text(info / "INSTALLER")),
                           .origin = read_package_origin(info),
                           .requirements = metadata_values(metadata, "Requires-Dist")};
  std::erase_if(package.requirements, [](const std::string& requirement) {
    return has_text(requirement.substr(std::min(requirement.find(';'), requirement.size())), "extra");
  });
  if (is_wheel) {
    read_wheels_files(package);
  } else {
    add_libraries_by_import_name(package.root, package);
  }
  // `setup.py develop` leaves the .egg-info beside the sources.
  for (const fs::path& project : is_wheel ? Paths() : Paths{package.root, package.root.parent_path()}) {
    if (package.origin.url.empty() && is_file(project / "setup.py"))
      package.origin = {.url = "file://" + project.string(), .is_editable = true};
  }
  package.is_built_from_source =
      package.origin.is_editable || info.filename() == "EGG-INFO" ||
      has_text(join(metadata_values(installers_text(info / "WHEEL"), "Tag"), " "), "-linux_");
  return package;
}

InstalledPackages find_installed_packages(const Python& python) {
  PackagesByName by_name;
  for (const fs::path& folder : python.search_path) {
    for (const fs::path& info : list_folder(folder)) {
      if (info.extension() != ".dist-info" && info.extension() != ".egg-info" && info.filename() != "EGG-INFO")
        continue;
      if (info.filename().native().starts_with('~')) continue;  // pip was stopped while it removed this one
      InstalledPackage package = read_installed_package(info);
      const auto [place, is_new] = by_name.emplace(canonical_package_name(package.name), package);
      if (!is_new && is_better_record(package, place->second)) place->second = std::move(package);
    }
  }
  Paths environments = {python.environment};
  append_new(environments, python.base_environment);
  for (const fs::path& environment : environments) {
    // A venv that stands on a conda environment need not see that one's packages.
    const auto is_inside = [&](const fs::path& folder) {
      return folder.filename() == "site-packages" && is_within(folder, environment);
    };
    if (environment.empty() || std::ranges::none_of(python.search_path, is_inside)) continue;
    for (const fs::path& record : list_folder(environment / "conda-meta"))
      add_conda_package(record, environment, by_name);
  }
  InstalledPackages packages;
  for (auto& [name, package] : by_name) {
    if (!name.empty()) packages.push_back(std::move(package));
  }
  return packages;
}

const InstalledPackage* package_named(const InstalledPackages& packages, std::string_view name) {
  const std::string wanted = canonical_package_name(name);
  for (const auto member : {&InstalledPackage::name, &InstalledPackage::conda_name}) {
    for (const InstalledPackage& package : packages) {
      if (!wanted.empty() && canonical_package_name(package.*member) == wanted) return &package;
    }
  }
  return nullptr;
}

}  // namespace opsbuild
