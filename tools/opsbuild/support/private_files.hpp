// The places that only this user may read. Commands, logs and real paths are kept there, and nowhere else.
#pragma once

#include <sys/stat.h>

#include "support/files.hpp"

namespace opsbuild {

// opsbuild's folder under XDG_CACHE_HOME or ~/.cache. It may not exist, and is relative if neither variable is set.
fs::path users_cache();

// Makes the folder if there is none. If it is this user's, all others lose their access to it, whatever the umask is.
void make_private_folder(const fs::path& folder);

// While it lives, the files that this process makes are for this user alone.
class PrivateWriting {
 public:
  PrivateWriting() : earlier_(umask(S_IRWXG | S_IRWXO)) {}
  PrivateWriting(const PrivateWriting&) = delete;
  PrivateWriting& operator=(const PrivateWriting&) = delete;
  ~PrivateWriting() { umask(earlier_); }

 private:
  mode_t earlier_;
};

}  // namespace opsbuild
