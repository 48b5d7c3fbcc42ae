"""Real Redis servers and distcc workers on loopback, which last as long as a `with` block."""

import contextlib
import socket
import subprocess

from workshop import wait_for


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def _serving(argv, port, **options):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(argv, start_new_session=True, **options) as server:
        try:
            wait_for(listens, f"{argv[0]}'s start")
            server.port = port
            yield server
        finally:
            kill(server)


def kill(server):
    subprocess.run(["pkill", "-KILL", "--session", str(server.pid)])
    server.wait()


def redis():
    port = free_port()
    argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    return _serving(argv, port, stdout=subprocess.DEVNULL)


def distcc_worker(log):
    port = free_port()
    address = ["--listen", "127.0.0.1", "--allow", "127.0.0.1", "--port", str(port)]
    argv = ["distccd", "--daemon", "--no-detach", "--log-stderr", "--log-level", "info", "--jobs", "4", *address]
    return _serving(argv, port, stderr=log)
