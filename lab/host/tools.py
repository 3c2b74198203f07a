"""Pinned programs from conda-forge, fetched into the user's cache when first needed."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from lab.errors import LabError

CACHE_VARIABLE = "CLUSTERMESH_LAB_CACHE"

# program: (package, version)
PINS = {
    "etcd": ("etcd", "3.4.16"),
    "etcdctl": ("etcd", "3.4.16"),
    "kube-apiserver": ("kubernetes-server", "1.34.3"),
    "kube-controller-manager": ("kubernetes-server", "1.34.3"),
    "kube-proxy": ("kubernetes-server", "1.34.3"),
    "kube-scheduler": ("kubernetes-server", "1.34.3"),
    "kubelet": ("kubernetes-server", "1.34.3"),
    "kubectl": ("kubernetes-client", "1.34.3"),
    "coredns": ("coredns", "1.8.4"),
    "consul": ("consul", "1.7.3"),
    "helm": ("kubernetes-helm", "4.2.0"),
    "grpcurl": ("grpcurl", "1.9.3"),
    "buf": ("buf", "1.66.0"),
    "docker-compose": ("docker-compose", "5.5.1"),
    "prometheus": ("prometheus", "2.34.0"),
    "traefik": ("traefik", "3.7.1"),
}


def cache_directory() -> Path:
    if override := os.environ.get(CACHE_VARIABLE):
        return Path(override).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clustermesh-lab"


async def program(name: str) -> Path:
    """The path of a pinned program. The first call for a package fetches it."""
    if name not in PINS:
        raise LabError(f"the lab has no program {name!r}; it has {', '.join(PINS)}")
    package, version = PINS[name]
    return await cached(f"{package}-{version}", f"bin/{name}", partial(_fetch, package, version))


async def cached(folder: str, file: str, fetch: Callable[[Path, int], Awaitable[None]]) -> Path:
    """Returns the path of a cached file. If it is missing, `fetch` fills its folder under a lock.

    `fetch` gets the folder's path, and the descriptor of its lock.
    """
    prefix = cache_directory() / folder
    path, complete = prefix / file, prefix / ".complete"
    if complete.exists() and path.exists():
        return path
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
            while not _try_lock(lock.fileno()):
                await asyncio.sleep(0.1)
            if not (complete.exists() and path.exists()):
                shutil.rmtree(prefix, ignore_errors=True)
                await fetch(prefix, lock.fileno())
                complete.touch()
    except OSError as error:
        raise LabError(
            f"cannot keep {folder} in {prefix.parent}: {error.strerror or error}. "
            f"Set {CACHE_VARIABLE} to a directory that you can write to."
        ) from error
    return path


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _fetch(package: str, version: str, prefix: Path, lock: int) -> None:
    print(f"Fetching {package} {version} from conda-forge into {prefix}", file=sys.stderr)
    downloads = prefix.with_name(f".download-{prefix.name}")
    command = [
        sys.executable,
        "-m",
        "lab.host.download",
        package,
        version,
        str(prefix),
        str(downloads),
    ]
    # The child inherits the lock, so no second download starts if it outlives this process.
    child = await asyncio.create_subprocess_exec(
        *command, stdout=asyncio.subprocess.PIPE, pass_fds=[lock]
    )
    try:
        problem, _ = await child.communicate()
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
        shutil.rmtree(downloads, ignore_errors=True)
    if child.returncode:
        raise LabError(problem.decode() or f"fetching {package} was interrupted; try again")
