"""The name under which a process holds the Lease, or the exporters' lock.

It is `HOST_RANDOM`, or `HOST_MARK-RANDOM`. The mark stands for one job in one Pod, and only one
live process at a time can have it. So a restarted container knows that any other holder with its
mark is dead, and need not wait for that holder's term to expire.
"""

import os
import socket
from hashlib import sha256
from pathlib import Path

import structlog

log = structlog.get_logger()


def new_identity(job: str = "") -> str:
    """A unique name for this process. With a `job` it has a mark, if this process can get that."""
    mark = _take_mark(job) if job else ""
    return f"{socket.gethostname()}_{mark and f'{mark}-'}{os.urandom(4).hex()}"


def host_of(identity: str) -> str:
    """The host name that an identity starts with. In a Pod, that is the Pod's name."""
    return identity.rpartition("_")[0] or identity


def is_predecessor(holder: str, *, of: str) -> bool:
    """Whether `holder` had the mark that this process, `of`, has now. If so, it has ended."""
    mark = _mark_of(of)
    return bool(mark) and holder != of and _mark_of(holder) == mark


def _mark_of(identity: str) -> str:
    return identity.rpartition("_")[2].rpartition("-")[0]


def _take_mark(job: str) -> str:
    """Takes the job's mark until this process ends. Returns "" if it cannot.

    The Pod's UID alone proves nothing, since a process that `kubectl exec` starts has it too. So
    the mark is also the address of an abstract Unix socket, which the kernel gives to one process
    at a time, and frees when that one ends. A process that is only frozen keeps it.
    """
    if not (pod := os.environ.get("POD_UID")):
        return ""
    try:
        # Such an address is exclusive only in one network namespace of one running kernel, and a
        # Pod's variables can be copied elsewhere. A namespace's number is not used again while
        # it has a socket.
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        network = Path("/proc/self/ns/net").stat().st_ino
        mark = sha256(repr((job, pod, boot, network)).encode()).hexdigest()[:16]
        with socket.socket(socket.AF_UNIX) as lock:
            lock.bind(f"\0clustermesh-sync/{mark}")  # It never listens, so nothing can connect.
            lock.detach()
    except OSError as error:
        log.info("cannot tell that this Pod's previous process has ended", error=str(error))
        return ""
    return mark
