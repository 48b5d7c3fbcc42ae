// Reading, writing and listing files. Failures throw fs::filesystem_error, which carries the path and the reason.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "support/environment.hpp"
#include "support/error.hpp"

namespace opsbuild {

// The error that `errno` describes, for `path`.
fs::filesystem_error file_error(const fs::path& path);

Problem file_problem(const fs::filesystem_error& error);

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const { return fd_; }
  void reset(int fd = -1);

 private:
  int fd_;
};

// Hands the file to `sink` piece by piece. False, with errno set, if it cannot be read.
bool read_pieces(const fs::path& file, const std::function<void(std::string_view)>& sink);
std::optional<std::string> try_read_file(const fs::path& file);
std::string read_file(const fs::path& file);
// For a file that opsbuild stored, where anything may lie by now. A pipe, a device or a file over the limit is not
// read, and gives an empty text.
std::optional<std::string> try_read_stored(const fs::path& file, size_t limit_bytes);

enum class Flush { no, to_disk };
// Makes the parent folders too.
void write_file(const fs::path& file, std::string_view content, Flush flush = Flush::no);
// Readers see the old content or the new, never a part.
void replace_file(const fs::path& file, std::string_view content, Flush flush = Flush::no);
void replace_link(const fs::path& link, const fs::path& target);

// These answer no, or nothing, where the path cannot be read.
bool is_file(const fs::path& path);
bool is_folder(const fs::path& path);
bool is_taken(const fs::path& path);            // anything at all has that name, even a link that leads nowhere
bool is_standard_stream(const fs::path& path);  // our stdout or stderr goes there
Paths list_folder(const fs::path& folder);      // sorted
bool is_within(const fs::path& path, const fs::path& folder);
fs::path resolved(const fs::path& path);
// Without "." and "name/..". Links stay, since one may be pointed elsewhere later, and so does a ".." after a link.
std::string tidied(const std::string& path);
// An absolute path as seen from `base`, and back. Both go by the text alone, and keep a final "/".
std::string relative_to(const fs::path& base, std::string_view path);
std::string placed_at(const fs::path& base, std::string_view relative);

// A name that no other process, on any machine, picks.
std::string unique_name();

enum class Access { owner_only, as_umask_allows };

// A new folder that is deleted with this object. Commands are written there, so it is private unless a prefix's other
// users must look into it.
class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& parent, Access access = Access::owner_only);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const fs::path& path() const { return path_; }

  // Deletes the scratch folders under `parent` that killed processes left behind.
  static void remove_abandoned(const fs::path& parent);

 private:
  fs::path path_;
};

// TMPDIR if it can be written, else the system's own.
fs::path temporary_root();

// An exclusive lock on a file, which the system releases when the process dies. It does nothing on a file system
// without locks, so it may save work, but correctness must not depend on it.
class FileLock {
 public:
  explicit FileLock(const fs::path& file, const std::function<void()>& on_wait = {});

 private:
  Descriptor fd_;
};

// A whole file in memory, for those too large to copy.
class MappedFile {
 public:
  explicit MappedFile(const fs::path& file);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

// The mount point of the file system that holds `path`, which need not exist yet.
fs::path mount_point(const fs::path& path);
bool is_noexec(const fs::path& path);

}  // namespace opsbuild
