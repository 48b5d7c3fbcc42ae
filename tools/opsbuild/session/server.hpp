// Listens on a session's socket, and gives each caller a process of its own.
//
// That process is a fork, so it starts with the probed machine. It is stopped, with all that it runs, as soon as its
// caller hangs up or dies, or the server ends. The server must be the only thread when it forks.
#pragma once

#include <sys/types.h>

#include <list>

#include "support/files.hpp"

namespace opsbuild {

class Connection {
 public:
  explicit Connection(int socket) : socket_(socket) {}

  // Whether a request, or the caller's end, has come within that time.
  bool wait(int timeout_ms) const;
  // Empty if the caller has hung up. The stderr that came with the line becomes this process's.
  std::optional<std::string> receive() const;
  void send(std::string_view line) const;

 private:
  int socket_;
};

// The socket to the server of that folder, or -1.
int connect_to_server(const fs::path& folder);

class Server {
 public:
  using Handler = std::function<void(Connection&)>;

  // Where there can be no socket it warns, and the hook then leaves each build to its project.
  Server(const fs::path& folder, Handler handler);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  // Returns within a fiftieth of a second.
  void wait_for_callers();

 private:
  struct Worker {
    Descriptor socket;  // only watched; closed once the worker has been told to stop
    pid_t pid = -1;
  };

  void start_worker();

  Handler handler_;
  Descriptor listener_;
  std::list<Worker> workers_;
};

}  // namespace opsbuild
