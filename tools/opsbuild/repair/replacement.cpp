#include "repair/replacement.hpp"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "packages/metadata.hpp"
#include "repair/swap.hpp"
#include "support/process.hpp"

namespace opsbuild {
namespace {

using FilesByPlace = std::map<fs::path, fs::path>;

void write_if_different(const fs::path& place, const MappedFile& content, fs::perms mode, Swap& swap) {
  if (!is_file(place) || MappedFile(place).bytes() != content.bytes()) swap.write(place, content.bytes(), mode);
}

void write_if_different(const FilesByPlace& files, Swap& swap) {
  for (const auto& [place, file] : files)
    write_if_different(place, MappedFile(file), fs::status(file).permissions(), swap);
}

std::set<fs::path> files_in_record(const InstalledPackage& package) {
  std::set<fs::path> files;
  for (const std::string& path : recorded_paths(try_read_stored(package.info / "RECORD", 64 << 20).value_or("")))
    files.insert((package.root / path).lexically_normal());
  return files;
}

// These say who asked for the package and from where, and `uv sync` would install it again if they changed.
void copy_notes_of_origin(const InstalledPackage& old, const InstalledPackage& staged) {
  Strings lines = split(read_file(staged.info / "RECORD"), "\r\n");
  for (const char* name : {"direct_url.json", "INSTALLER", "REQUESTED"}) {
    const std::string start = (staged.info.filename() / name).string() + ",";
    std::erase_if(lines, [&](const std::string& line) { return line.starts_with(start); });
    fs::remove(staged.info / name);
    if (!is_file(old.info / name)) continue;
    write_file(staged.info / name, read_file(old.info / name));
    lines.push_back(start + ",");
  }
  replace_file(staged.info / "RECORD", join(lines, "\n") + "\n");
}

// Any other file is its own source.
fs::path source_of_bytecode(const fs::path& file) {
  if (file.parent_path().filename() != "__pycache__") return file;
  const std::string name = file.filename();
  return file.parent_path().parent_path() / (name.substr(0, name.find('.')) + ".py");
}

// The folder that has its `bin`: the one above lib/python3.N/site-packages, or the one that --target has named.
fs::path environment_of(const InstalledPackage& package) {
  const bool is_site = search("/lib[^/]*/(python|pypy)[^/]*/(site|dist)-packages$", package.root.string()).has_value();
  return is_site ? package.root.parent_path().parent_path().parent_path() : package.root;
}

void prepare_all_files(const InstalledPackage& old, const InstalledPackage& staged, const InstalledPackages& installed,
                       Swap& swap) {
  copy_notes_of_origin(old, staged);
  const fs::path environment = environment_of(old);
  FilesByPlace files;
  for (const fs::path& file : files_in_record(staged)) {
    const fs::path place = is_within(file, staged.info) ? old.info / file.lexically_relative(staged.info)
                           : is_within(file, staged.root)
                               ? old.root / file.lexically_relative(staged.root)
                               : environment / file.lexically_relative(environment_of(staged));
    if (is_file(file)) files[place.lexically_normal()] = file;
  }
  std::set<fs::path> dropped = files_in_record(old);
  std::erase_if(dropped, [&](const fs::path& file) { return files.contains(source_of_bytecode(file)); });
  for (const InstalledPackage& other : installed) {
    for (const fs::path& file : other.info == old.info ? std::set<fs::path>() : files_in_record(other)) {
      dropped.erase(file);
      if (files.erase(file) == 0 || !is_named_as_library(file.native())) continue;
      throw Error({fmt::format("{} belongs to `{}` too", file.string(), other.name), "uninstall one of the two"});
    }
  }
  write_if_different(files, swap);
  for (const fs::path& file : dropped) {
    if (is_file(file) && is_within(file, environment)) swap.remove(file);
  }
  swap.rename_afterwards(old.info, staged.info.filename());
}

// How many parts at the ends of the two paths are the same, where a file's name counts up to its first dot.
size_t likeness_of_paths(fs::path one, fs::path other) {
  const auto name = [](const fs::path& path) { return split(path.filename().native() + " ", ".").front(); };
  size_t parts = 0;
  for (; one.has_filename() && name(one) == name(other); one = one.parent_path(), other = other.parent_path()) ++parts;
  return parts;
}

void prepare_libraries_in_place(const PackageVerdict& old, const InstalledPackage& staged, Swap& swap) {
  FilesByPlace files;
  // Those that use neither torch nor CUDA are replaced too, since the others were tested with their new builds.
  for (const InstalledFile& library : old.package.libraries) {
    const auto judged = std::ranges::find(old.libraries, library.path, &LibraryVerdict::path);
    const bool is_plain = judged == old.libraries.end();
    const auto likeness = [&](const InstalledFile& file) {
      return std::pair{likeness_of_paths(file.path, library.path), file.path.filename() == library.path.filename()};
    };
    const auto best = std::ranges::max_element(staged.libraries, {}, likeness);
    if (best == staged.libraries.end() || likeness(*best).first < (is_plain ? 2U : 1U)) {
      if (is_plain || !judged->problem) continue;
      throw Error({fmt::format("its build does not make {}", library.path.string()),
                   "if an earlier build has left that file behind, delete it"});
    }
    // One that is named for another Python stays, since it may serve another environment.
    files[library.path.parent_path() / best->path.filename()] = best->path;
  }
  write_if_different(files, swap);
}

}  // namespace

void replace_package(const PackageVerdict& old, const InstalledPackage& staged, const InstalledPackages& installed) {
  const InstalledPackage& package = old.package;
  Swap swap(package.root);
  const InstalledPackage now = read_installed_package(package.info);
  if (!is_folder(package.info) || now.version != package.version || now.origin.url != package.origin.url)
    throw Error({"another program has replaced it during the build", "run `opsbuild doctor` again"});
  package.origin.is_editable ? prepare_libraries_in_place(old, staged, swap)
                             : prepare_all_files(package, staged, installed, swap);
  swap.commit();
}

KeptLibraries::KeptLibraries(const InstalledPackage& package, const fs::path& scratch) : root_(package.root) {
  for (const InstalledFile& library : package.libraries) {
    if (!package.origin.is_editable || !is_file(library.path)) continue;
    const fs::path copy = scratch / fmt::format("kept-{}", copies_.size());
    fs::copy_file(library.path, copy);
    copies_.try_emplace(library.path, copy);
  }
  if (copies_.empty()) return;
  open_pipe(guards_end_, our_end_);
  guard_ = fork();
  if (guard_ == 0) guard();
}

KeptLibraries::~KeptLibraries() {
  if (guard_ > 0 && write(our_end_.get(), "", 1) == 1) waitpid(guard_, nullptr, 0);
}

// The build's keeper has the pipe open too, so it ends only when no process of the build is left.
void KeptLibraries::guard() {
  setsid();
  for (const int stop : {SIGINT, SIGTERM, SIGHUP}) std::signal(stop, SIG_DFL);
  our_end_.reset();
  char is_dismissed = 0;
  try {
    if (read(guards_end_.get(), &is_dismissed, 1) == 0) restore();
  } catch (const std::exception&) {
    _exit(1);
  }
  _exit(0);
}

void KeptLibraries::restore() const {
  if (copies_.empty()) return;
  Swap swap(root_);
  for (const auto& [place, copy] : copies_) write_if_different(place, copy.content, copy.mode, swap);
  swap.commit();
}

}  // namespace opsbuild
