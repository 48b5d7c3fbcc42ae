#include "session/server.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "support/console.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

// `use` is bind or connect. A socket's path may have only 107 bytes.
bool use_address_in(const fs::path& folder, int socket, int (*use)(int, const sockaddr*, socklen_t)) {
  const Descriptor place(open(folder.c_str(), O_PATH | O_CLOEXEC));
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  fmt::format_to(address.sun_path, "/proc/self/fd/{}/socket", place.get());
  return use(socket, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

int connect_to_server(const fs::path& folder) {
  const int server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (use_address_in(folder, server, connect)) return server;
  close(server);
  return -1;
}

bool Connection::wait(int timeout_ms) const {
  pollfd readable{socket_, POLLIN, 0};
  const bool has_come = poll(&readable, 1, timeout_ms) > 0;
  throw_if_interrupted();
  return has_come;
}

std::optional<std::string> Connection::receive() const {
  std::string line;
  while (!line.ends_with('\n')) {
    if (!wait(100)) continue;
    std::array<char, 1 << 16> buffer;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control;
    iovec piece{buffer.data(), buffer.size()};
    msghdr message{};
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    const ssize_t count = recvmsg(socket_, &message, MSG_CMSG_CLOEXEC);
    if (count <= 0) return std::nullopt;
    line.append(buffer.data(), count);
    if (const cmsghdr* attached = CMSG_FIRSTHDR(&message)) {
      int stream = -1;
      std::memcpy(&stream, CMSG_DATA(attached), sizeof stream);
      dup2(Descriptor(stream).get(), STDERR_FILENO);
    }
  }
  return line;
}

void Connection::send(std::string_view line) const {
  for (ssize_t count = 0; count >= 0 && !line.empty(); line.remove_prefix(std::max<ssize_t>(count, 0)))
    count = ::send(socket_, line.data(), line.size(), MSG_NOSIGNAL);
}

Server::Server(const fs::path& folder, Handler handler)
    : handler_(std::move(handler)), listener_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  if (use_address_in(folder, listener_.get(), bind) && listen(listener_.get(), SOMAXCONN) == 0) return;
  print_warning({fmt::format("no build can be taken over, because {} cannot hold a socket: {}",
                             folder.parent_path().string(), std::strerror(errno)),
                 "set TMPDIR to a folder on a local disk"});
  listener_.reset();
}

Server::~Server() {
  listener_.reset();
  for (const Worker& worker : workers_) kill(worker.pid, SIGTERM);
  for (const Worker& worker : workers_) {
    constexpr int kPatienceMs = 10'000;
    for (int waited_ms = 0; waitpid(worker.pid, nullptr, WNOHANG) == 0; waited_ms += 2) {
      if (waited_ms == kPatienceMs) kill(worker.pid, SIGKILL);
      usleep(2000);
    }
  }
}

void Server::wait_for_callers() {
  std::vector<pollfd> watched = {{listener_.get(), POLLIN, 0}};
  for (const Worker& worker : workers_) watched.push_back({worker.socket.get(), POLLRDHUP, 0});
  poll(watched.data(), watched.size(), 20);
  auto event = watched.begin();
  for (Worker& worker : workers_) {
    if ((++event)->revents == 0) continue;
    kill(worker.pid, SIGTERM);
    worker.socket.reset();
  }
  workers_.remove_if([](const Worker& worker) { return waitpid(worker.pid, nullptr, WNOHANG) != 0; });
  if (watched[0].revents != 0) start_worker();
}

void Server::start_worker() {
  const int socket = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
  if (socket < 0) return;
  const pid_t server = getpid();
  const pid_t pid = fork();
  if (pid != 0) {
    workers_.emplace_back().socket.reset(socket);
    workers_.back().pid = pid;
    if (pid < 0) workers_.pop_back();
    return;
  }
  listener_.reset();
  workers_.clear();
  // Signals for the command's group are for the caller to answer. A closed pipe must not stop the cleanup.
  setpgid(0, 0);
  std::signal(SIGPIPE, [](int) {});
  std::signal(SIGTTOU, SIG_IGN);
  install_signal_handling();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(Descriptor(open("/dev/null", O_RDWR | O_CLOEXEC)).get(), STDOUT_FILENO);
  try {
    Connection connection(socket);
    if (getppid() == server) handler_(connection);
  } catch (...) {
    // It was told to stop. The server's own objects must not be destroyed here, so nothing may pass.
  }
  kill_descendants();
  _exit(0);
}

}  // namespace opsbuild
