"""Starts `clustermesh-sync` as a fork of a server that has imported it, which saves a second.

The fork is a process of its own, which takes signals and gives an exit status like any other.
"""

import atexit
import itertools
import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache

from lab.host import process
from lab.servers.daemons import PROGRAM
from tests.support.paths import ROOT

# Variables that nothing reads on import. A library may read any other then, as aiohttp does
# SSL_CERT_FILE, so a command that changes one is started afresh.
_READ_AFTER_IMPORT = ("CLUSTERMESH_", "CONSUL_", "KUBECONFIG", "PYTEST_")
# `daemon.cli.main` sets these before it imports gRPC.
_GRPC = {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"}
_ENVIRONMENT = process.clean_environment()
# Forks inherit the server's hash seed. With two servers in turns, a restarted daemon walks its
# sets in another order than its predecessor, as a real one does.
_turns = itertools.cycle(range(2))


class Fork:
    """The part of `subprocess.Popen` that `Process` uses."""

    def __init__(self, replies):
        self._replies = replies
        self._status = None
        self.pid = self._read()

    def poll(self):
        if self._status is None and _is_readable(self._replies):
            self._status = self._read()
            self._replies.close()
        return self._status

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def _read(self):
        reply = self._replies.recv(32)
        assert reply, "the fork server has ended: see the captured stderr of the first test"
        return int(reply)


def spawn(argv, env, stdout, stderr):
    """Does what `lab.host.process.spawn` does, with a fork where that makes no difference."""
    arguments = [str(each) for each in argv]
    changed = {name for name, _ in env.items() ^ _ENVIRONMENT.items()}
    if tuple(arguments[: len(PROGRAM)]) != PROGRAM or not all(
        name.startswith(_READ_AFTER_IMPORT) for name in changed
    ):
        return process.spawn(argv, env, stdout, stderr)
    request = {"arguments": arguments[len(PROGRAM) :], "env": env, "cwd": os.getcwd()}
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        descriptors = [stdout.fileno(), stderr.fileno(), theirs.fileno()]
        socket.send_fds(_servers()[next(_turns)], [json.dumps(request).encode()], descriptors)
    return Fork(ours)


@cache
def _servers():
    return [_start_server(), _start_server()]


def _start_server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        argv = [sys.executable, "-m", "tests.support.forks.server", str(theirs.fileno())]
        server = subprocess.Popen(
            process.tethered(argv),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=_GRPC | _ENVIRONMENT,
            cwd=ROOT,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    atexit.register(server.send_signal, signal.SIGKILL)
    return ours


def _is_readable(connection):
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))
