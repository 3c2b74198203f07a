"""Runs child processes, which the kernel kills when this process dies."""

import asyncio
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from lab.errors import LabError
from lab.waiting import Probe, ask, until

# This script asks the kernel to kill it when its parent dies (PR_SET_PDEATHSIG), and then executes
# the real program. A `preexec_fn` could do the same, but is unsafe with gRPC's threads.
_TETHER = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(1, 9)
if os.getppid() == int(sys.argv[1]):
    os.execvp(sys.argv[2], sys.argv[2:])
"""
# Settings meant for the user's real clusters must not reach the lab's.
_AMBIENT = ("KUBECONFIG", "KUBERNETES_", "CLUSTERMESH_SYNC_", "ETCD", "CONSUL_")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "GRPC_PROXY")
# Probes dial addresses that come from the peers' records, and on this machine's network those may
# be anyone's. Only a daemon in a network namespace of the lab may turn them on.
NO_PROBES = {"CLUSTERMESH_SYNC_PROBE_PEERS": "false"}


def clean_environment() -> dict[str, str]:
    return NO_PROBES | {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_AMBIENT) and name.upper() not in _PROXIES
    }


def tethered(argv: Sequence[str | Path]) -> list[str]:
    """A command line for a child that the kernel kills when this process dies."""
    return [sys.executable, "-I", "-S", "-c", _TETHER, str(os.getpid()), *map(str, argv)]


async def output_of(
    *argv: str | Path,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> str:
    """Runs a command and returns its stdout. A failure raises a LabError with all its output."""
    pipe = subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        *tethered(argv),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=clean_environment() | dict(env or {}),
        cwd=cwd,
        start_new_session=True,
    )
    try:
        printed, problem = await child.communicate(stdin.encode())
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    if child.returncode:
        said = (printed + problem).decode(errors="replace").strip()
        raise LabError(f"{shlex.join(map(str, argv))} failed:\n{said}")
    return printed.decode(errors="replace")


def spawn(
    argv: Sequence[str | Path], env: Mapping[str, str], stdout: IO[bytes], stderr: IO[bytes]
) -> subprocess.Popen[bytes]:
    """Starts a child that dies with this process."""
    return subprocess.Popen(
        tethered(argv),
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        env=env,
        # Ctrl-C is for the parent alone, which then ends its children in order.
        start_new_session=True,
    )


class Process:
    """A child process with a log file. `async with` starts it on entry and kills it on exit."""

    def __init__(
        self, name: str, argv: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        self.argv = list(argv)
        self.log = log
        self.env = dict(env or {})
        # The tests replace it with a quicker way to start our own commands.
        self.spawn = spawn
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    async def __aenter__(self) -> Self:
        self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kill()

    @property
    def pid(self) -> int:
        assert self._child, f"{self.name} was never started"
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        return self._child.poll() if self._child else None

    @property
    def running(self) -> bool:
        return self._child is not None and self.returncode is None

    def start(self) -> None:
        """Starts the process unless it is running.

        Call this from a long-lived thread: the kernel kills the child when that thread ends.
        """
        if self.running:
            return
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = self.spawn(self.argv, clean_environment() | self.env, log, log)

    def send(self, number: signal.Signals) -> None:
        if self._child:
            self._child.send_signal(number)

    def freeze(self) -> None:
        self.send(signal.SIGSTOP)

    def thaw(self) -> None:
        self.send(signal.SIGCONT)

    async def wait(self, timeout: float = 60) -> int | None:
        """Waits for the process to end, and returns its exit status, or -N for signal N."""
        await until(lambda: not self.running, f"{self.name} to end", timeout, period=0.005)
        return self.returncode

    async def stop(self, grace: float = 10) -> int | None:
        """Sends SIGTERM, and SIGKILL after `grace` seconds. Returns the exit status."""
        self.send(signal.SIGTERM)
        self.thaw()
        with suppress(LabError):
            await self.wait(grace)
        return await self.kill()

    async def kill(self) -> int | None:
        self.send(signal.SIGKILL)
        return await self.wait()

    async def restart(self) -> None:
        await self.stop()
        self.start()

    def output(self) -> str:
        """The process's output since its last start. The log file has the earlier runs too."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def failure(self, problem: str) -> LabError:
        tail = "\n".join(f"  {line[:400]}" for line in self.output().splitlines()[-15:])
        return LabError(f"{problem}. The end of {self.log}:\n{tail or '  (empty)'}")

    async def until(
        self, probe: Probe, what: str, timeout: float = 120, period: float = 0.05
    ) -> Any:
        """Polls `probe`, and returns its first true result.

        On a timeout, or as soon as the process ends, it raises a LabError with the end of the log.
        """

        async def checked() -> Any:
            running = self.running
            result = await ask(probe)
            if not result and not running:
                raise LabError(f"{self.name} ended with status {self.returncode} before {what}")
            return result

        try:
            return await until(checked, f"{self.name}: {what}", timeout, period)
        except LabError as error:
            raise self.failure(str(error)) from error
