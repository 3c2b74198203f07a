"""Atomic file writes, directory locks, and temporary directories that clean up after a crash."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "clustermesh-scratch-"
_MEMORY = Path("/dev/shm")
# Each etcd reserves 128 MiB for its log, and a container's /dev/shm often has 64 MiB.
_MEMORY_NEEDED = 2 << 30


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Replaces a file so that a reader sees the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=".", dir=path.parent)
    with open(descriptor, "wb") as file:
        os.fchmod(descriptor, mode)
        file.write(content)
    os.replace(draft, path)


@contextmanager
def scratch_directory(*, in_memory: bool = False) -> Iterator[Path]:
    """A private directory, removed on exit, or by a later call if this process is killed."""
    root = _MEMORY if in_memory and _memory_has_room() else Path(tempfile.gettempdir())
    _remove_abandoned(root)
    path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
    with locked(path):
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Holds an exclusive lock on a directory. Raises BlockingIOError if it is already locked."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _memory_has_room() -> bool:
    return os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free > _MEMORY_NEEDED


def _remove_abandoned(root: Path) -> None:
    for path in root.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            status = path.lstat()
            # A young directory may belong to a process that is about to lock it.
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > 60:
                with locked(path):
                    shutil.rmtree(path)
