#include "compile/turns.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "support/signals.hpp"

namespace opsbuild {

CompilerTurn::CompilerTurn(const fs::path& file, const Resources& resources, int jobs, int weight)
    : file_(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
  const FileLock queue(file.native() + ".queue");
  const int job_count = jobs > 0 ? jobs : resources.cores;
  take(0, job_count, weight >= kAlone ? job_count : 1);
  if (jobs == 0) take(job_count, compilers_that_fit(resources, Headers::stable), weight);
}

void CompilerTurn::take(int first, int count, int wanted) const {
  const size_t needed = std::min(wanted, count);
  for (std::set<int> held;; usleep(2000)) {
    for (int place = first; place < first + count && held.size() < needed; ++place) {
      struct flock byte = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = place, .l_len = 1, .l_pid = 0};
      // A file system with no locks holds nobody back.
      if (fcntl(file_.get(), F_OFD_SETLK, &byte) == 0 || (errno != EAGAIN && errno != EACCES)) held.insert(place);
    }
    if (held.size() == needed) return;
    throw_if_interrupted();
  }
}

}  // namespace opsbuild
