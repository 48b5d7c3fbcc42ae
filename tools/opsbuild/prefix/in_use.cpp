#include "prefix/in_use.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <csignal>

namespace opsbuild {

std::string why_shared(const fs::path& folder, const fs::path& system) {
  // Any other kind counts as shared: there are many file systems for clusters, and FUSE can be anything.
  constexpr uint32_t kZfs = 0x2fc12fc1;
  static const std::vector<uint32_t> kLocal = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,     kZfs,
                                               F2FS_SUPER_MAGIC, TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC, RAMFS_MAGIC};
  struct statfs status {};
  if (statfs(folder.c_str(), &status) != 0 || !has_item(kLocal, static_cast<uint32_t>(status.f_type)))
    return "the prefix is not on a local disk";
  // A container cannot see what its host exports, but does see the server's threads.
  const bool has_threads = search("^th [1-9]", try_read_file(system / "proc/net/rpc/nfsd").value_or("")).has_value();
  const bool has_exports = !trim(try_read_file(system / "var/lib/nfs/etab").value_or("")).empty();
  return has_threads || has_exports ? "this machine is an NFS server" : "";
}

// The kernel grants a lease for writing only on a file that nothing else has open or mapped.
bool is_open_here(const fs::path& folder) {
  return std::ranges::any_of(list_folder(folder), [](const fs::path& path) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    fcntl(file.get(), F_SETSIG, SIGURG);  // somebody may open it during the lease, and SIGIO would end this process
    return file.get() >= 0 && fcntl(file.get(), F_SETLEASE, F_WRLCK) != 0 && errno == EAGAIN;
  });
}

}  // namespace opsbuild
