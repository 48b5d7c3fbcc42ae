#include "support/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <random>
#include <thread>

#include "support/hash.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

// Process ids mean the same only within one boot of one machine, and one PID namespace.
const std::string& process_space() {
  static const std::string space = [] {
    std::error_code unknown;
    return hash_words({try_read_file("/proc/sys/kernel/random/boot_id").value_or(""),
                       fs::read_symlink("/proc/self/ns/pid", unknown)})
        .substr(0, 8);
  }();
  return space;
}

bool held_by_another(const Descriptor& fd) {
  return flock(fd.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

void rename_in(const fs::path& path, const std::function<void(const fs::path&)>& create) {
  const fs::path draft = path.parent_path() / ("." + unique_name() + ".tmp");
  try {
    create(draft);
    fs::rename(draft, path);
  } catch (const fs::filesystem_error& error) {
    unlink(draft.c_str());
    throw fs::filesystem_error("", path, error.code());
  }
}

}  // namespace

fs::filesystem_error file_error(const fs::path& path) {
  return {"", path, std::error_code(errno, std::generic_category())};
}

Problem file_problem(const fs::filesystem_error& error) {
  const std::string cause = fmt::format("{}: {}", error.path1().string(), error.code().message());
  if (error.code().value() == EROFS) {
    return {cause,
            fmt::format("run this where {} can be written, or name another folder with --prefix or --build-dir",
                        mount_point(error.path1()).string()),
            Kind::cache_unwritable};
  }
  if (error.code().value() != ENOSPC && error.code().value() != EDQUOT) {
    return {cause, "check that path and its permissions"};
  }
  return {cause,
          fmt::format("make room on {}, or name a folder elsewhere with --build-dir or --prefix",
                      mount_point(error.path1()).string()),
          Kind::disk_full};
}

void Descriptor::reset(int fd) {
  const int earlier_error = errno;
  if (fd_ >= 0) close(fd_);
  errno = earlier_error;
  fd_ = fd;
}

bool read_pieces(const fs::path& file, const std::function<void(std::string_view)>& sink) {
  const Descriptor fd(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (fd.get() < 0) return false;
  fcntl(fd.get(), F_SETFL, 0);  // opening a pipe must not wait for a writer, but reading it should
  std::array<char, 1 << 16> buffer;
  for (;;) {
    const ssize_t count = read(fd.get(), buffer.data(), buffer.size());
    if (count <= 0) return count == 0;
    if (static_cast<size_t>(count) == buffer.size()) throw_if_interrupted();  // small files must be readable in cleanup
    sink({buffer.data(), static_cast<size_t>(count)});
  }
}

std::optional<std::string> try_read_file(const fs::path& file) {
  std::string content;
  if (!read_pieces(file, [&](std::string_view piece) { content += piece; })) return std::nullopt;
  return content;
}

std::string read_file(const fs::path& file) {
  std::optional<std::string> content = try_read_file(file);
  if (!content) throw file_error(file);
  return std::move(*content);
}

std::optional<std::string> try_read_stored(const fs::path& file, size_t limit_bytes) {
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return std::nullopt;
  return S_ISREG(status.st_mode) && static_cast<size_t>(status.st_size) <= limit_bytes ? try_read_file(file) : "";
}

void write_file(const fs::path& file, std::string_view content, Flush flush) {
  fs::create_directories(file.parent_path());
  const Descriptor fd(open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (fd.get() < 0) throw file_error(file);
  while (!content.empty()) {
    const ssize_t count = write(fd.get(), content.data(), content.size());
    if (count < 0) throw file_error(file);
    content.remove_prefix(count);
  }
  if (flush == Flush::to_disk && fsync(fd.get()) != 0 && errno != EINVAL) throw file_error(file);
}

void replace_file(const fs::path& file, std::string_view content, Flush flush) {
  rename_in(file, [&](const fs::path& draft) { write_file(draft, content, flush); });
}

void replace_link(const fs::path& link, const fs::path& target) {
  fs::create_directories(link.parent_path());
  rename_in(link, [&](const fs::path& draft) { fs::create_symlink(target, draft); });
}

bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

bool is_folder(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_directory(path, unreadable);
}

bool is_taken(const fs::path& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0;
}

bool is_standard_stream(const fs::path& path) {
  std::error_code unreadable;
  return fs::equivalent(path, "/proc/self/fd/1", unreadable) || fs::equivalent(path, "/proc/self/fd/2", unreadable);
}

Paths list_folder(const fs::path& folder) {
  Paths entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    entries.push_back(it->path());
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

bool is_within(const fs::path& path, const fs::path& folder) {
  const std::string& inner = path.native();
  const std::string& outer = folder.native();
  return inner.starts_with(outer) && (inner.size() == outer.size() || inner[outer.size()] == '/');
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(path, error);
  return error ? path : real;
}

std::string tidied(const std::string& path) {
  bool is_tidy = true;
  for (size_t slash = path.find('/'); is_tidy && slash != std::string::npos;) {
    const size_t start = slash + 1;
    slash = path.find('/', start);
    const std::string_view part = std::string_view(path).substr(start, slash - start);
    is_tidy = !part.empty() && part != "." && part != "..";
  }
  if (is_tidy) return path;
  std::string tidy;
  for (const std::string& part : split(path, "/")) {
    struct stat status {};
    if (part == ".." && !tidy.ends_with("/..") && lstat(tidy.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) {
      tidy.erase(tidy.rfind('/'));
    } else if (part != ".") {
      tidy.append("/").append(part);
    }
  }
  return tidy.empty() ? "/" : tidy;
}

std::string relative_to(const fs::path& base, std::string_view path) {
  std::string up;
  std::string_view folder = base.native();
  if (folder == "/") folder = "";
  while (!folder.empty() && !(path.starts_with(folder) && path.substr(folder.size(), 1) == "/")) {
    up += "../";
    folder = folder.substr(0, folder.rfind('/'));
  }
  // What follows may itself go up, from a link. A "./" keeps that apart from the steps above.
  const std::string_view rest = path.substr(folder.size() + 1);
  return fmt::format("{}{}{}", up, rest.starts_with("../") ? "./" : "", rest);
}

std::string placed_at(const fs::path& base, std::string_view relative) {
  std::string_view folder = base.native();
  if (folder == "/") folder = "";
  for (; relative.starts_with("../"); relative.remove_prefix(3)) folder = folder.substr(0, folder.rfind('/'));
  if (relative.starts_with("./")) relative.remove_prefix(2);
  return fmt::format("{}/{}", folder, relative);
}

std::string unique_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

ScratchFolder::ScratchFolder(const fs::path& parent, Access access)
    : path_(parent / fmt::format("opsbuild-{}-{}-{}", process_space(), getpid(), unique_name().substr(0, 8))) {
  fs::create_directories(parent);
  if (mkdir(path_.c_str(), access == Access::owner_only ? S_IRWXU : ACCESSPERMS) != 0) throw file_error(path_);
}

ScratchFolder::~ScratchFolder() {
  std::error_code left_for_the_next_run;
  fs::remove_all(path_, left_for_the_next_run);
}

// A folder's name says which process made it, so no lock is needed. We cannot see the processes of another machine or
// container, so a folder from there counts as abandoned only after a day.
void ScratchFolder::remove_abandoned(const fs::path& parent) {
  for (const fs::path& folder : list_folder(parent)) {
    const auto owner = search("^opsbuild-([0-9a-f]{8})-([0-9]{1,9})-[0-9a-f]{8}$", folder.filename().string());
    if (!owner) continue;
    std::error_code error;
    const auto day_ago = fs::file_time_type::clock::now() - std::chrono::hours(24);
    const bool old = std::is_lt(fs::last_write_time(folder, error) <=> day_ago) && !error;
    const bool dead = (*owner)[1] == process_space() && kill(std::stoi((*owner)[2]), 0) != 0 && errno == ESRCH;
    if (dead || old) fs::remove_all(folder, error);
  }
}

fs::path temporary_root() {
  for (const std::string& folder : Strings{variable("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"}) {
    if (is_folder(folder) && access(folder.c_str(), W_OK) == 0) return user_path(folder);
  }
  return "/tmp";
}

FileLock::FileLock(const fs::path& file, const std::function<void()>& on_wait)
    : fd_(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (fd_.get() < 0) fd_.reset(open(file.c_str(), O_RDONLY | O_CLOEXEC));  // another user made it
  for (bool first = true; held_by_another(fd_); first = false) {
    if (first && on_wait) on_wait();
    throw_if_interrupted();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

MappedFile::MappedFile(const fs::path& file) {
  const Descriptor fd(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (fd.get() < 0) throw file_error(file);
  const size_t size = fs::file_size(file);
  if (size == 0) return;
  void* const address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd.get(), 0);
  if (address == MAP_FAILED) throw file_error(file);  // NOLINT(performance-no-int-to-ptr): libc's macro
  address_ = address;
  size_ = size;
}

MappedFile::~MappedFile() {
  if (address_ != nullptr) munmap(address_, size_);
}

fs::path mount_point(const fs::path& path) {
  const auto device = [](const fs::path& place) {
    struct stat status {};
    return stat(place.c_str(), &status) == 0 ? std::optional(status.st_dev) : std::nullopt;
  };
  fs::path top = resolved(path);
  while (top != top.parent_path() && (!device(top) || device(top) == device(top.parent_path()))) {
    top = top.parent_path();
  }
  return top;
}

bool is_noexec(const fs::path& path) {
  struct statvfs status {};
  return statvfs(path.c_str(), &status) == 0 && (status.f_flag & ST_NOEXEC) != 0;
}

}  // namespace opsbuild
