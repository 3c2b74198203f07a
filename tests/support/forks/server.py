"""Imports `clustermesh-sync` once, then forks a process for each command line that it is sent.

1. A request is one JSON message with three descriptors: stdout, stderr and a socket for replies.
2. The first reply is the child's pid. The second, when the child has ended, is its exit status.
3. The child leaves `serve` and runs the real `__main__`, so it also ends as the real command does.

The server starts no thread, which makes the fork safe. Each child dies with the server.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import runpy
import selectors
import signal
import socket
import sys

_PR_SET_PDEATHSIG = 1
# Optional features are left out: a command imports those only if they are on, with their metrics.
_PRELOADED = ("daemon.cli", "daemon.app", "daemon.debug.server", "cryptography.x509", "uvloop")


def serve(requests):
    """Returns only in a child, with the request that it is to run."""
    server = os.getpid()
    with requests, selectors.PollSelector() as selector:
        selector.register(requests, selectors.EVENT_READ)
        while True:
            for key, _ in selector.select():
                if key.fileobj is not requests:
                    selector.unregister(key.fd)
                    _report_exit(key.fd, *key.data)
                    continue
                message, descriptors, *_ = socket.recv_fds(requests, 1 << 17, 3)
                if not message:
                    sys.exit()
                stdout, stderr, replies = descriptors
                if not (pid := os.fork()):
                    _detach(server, stdout, stderr)
                    return json.loads(message)
                os.close(stdout)
                os.close(stderr)
                os.write(replies, b"%d" % pid)
                selector.register(os.pidfd_open(pid), selectors.EVENT_READ, (pid, replies))


def _report_exit(pidfd, pid, replies):
    _, status = os.waitpid(pid, 0)
    os.close(pidfd)
    with socket.socket(fileno=replies) as client, contextlib.suppress(BrokenPipeError):
        client.send(b"%d" % os.waitstatus_to_exitcode(status))


def _detach(server, stdout, stderr):
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != server:  # It died before the line above.
        os._exit(1)
    os.setsid()
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)


def main():
    requests = socket.socket(fileno=int(sys.argv[1]))
    gc.disable()
    for name in _PRELOADED:
        importlib.import_module(name)
    gc.freeze()  # A collection in a child would copy every page that it walks.
    gc.enable()
    request = serve(requests)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv[1:] = request["arguments"]
    runpy.run_module("daemon", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
