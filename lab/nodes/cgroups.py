"""Creates and removes a node's cgroups, which the kernel does not remove with its namespaces.

Run as a program, this removes the groups that it is given once its input closes. That happens
however the lab ends, so a `kill -9` leaves none behind.
"""

import asyncio
import os
import re
import subprocess
import sys
import time
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lab.errors import LabError
from lab.host.files import locked

ROOT = Path("/sys/fs/cgroup")
PREFIX = "clustermesh-lab-"
# Where the node's own programs run: in version 2, a group with children may hold no process.
DAEMONS = "daemons"
_NEEDED = {"cpu", "memory", "pids"}
# By default a cgroup gets one process's CPU share. A node runs dozens, so give it four shares.
_WEIGHTS = {"cpu.shares": "4096", "cpu.weight": "400"}


@dataclass(frozen=True)
class Hierarchy:
    """One mounted cgroup hierarchy. `controllers` is empty for cgroup v2."""

    mount: Path
    controllers: str
    # The group below which the nodes' groups go.
    parent: Path


def hierarchies(root: Path = ROOT, membership: Path = Path("/proc/self/cgroup")) -> list[Hierarchy]:
    """Finds where to create the nodes' cgroups in each mounted hierarchy.

    They go as close to this process's own cgroups as possible, so that its limits cover them.
    """
    own = dict(line.split(":", 2)[1:] for line in membership.read_text().splitlines())
    if not (root / "cgroup.controllers").exists():
        mounts = {names: root / names.removeprefix("name=") for names in own if names}
        return [
            Hierarchy(mount, names, _below(mount, own[names]))
            for names, mount in mounts.items()
            if mount.is_dir()
        ]
    group = _below(root, own[""])
    for parent in (group, *group.parents):
        if parent.is_relative_to(root):
            handed_down = (parent / "cgroup.subtree_control").read_text().split()
            if _NEEDED.issubset(handed_down):
                return [Hierarchy(root, "", parent)]
    raise LabError(
        "no cgroup above this process hands down the cpu, memory and pids controllers. "
        f"Run: echo +cpu +memory +pids > {root}/cgroup.subtree_control"
    )


def _below(mount: Path, group: str) -> Path:
    # A container without a cgroup namespace has its own group mounted as the root.
    path = mount / group.lstrip("/")
    return path if path.is_dir() else mount


@asynccontextmanager
async def node_groups(trees: Iterable[Hierarchy], name: str) -> AsyncIterator[list[Path]]:
    """Creates a node's cgroup in each hierarchy, with a `DAEMONS` child. Removes them on exit."""
    stem = f"{PREFIX}{name}-{uuid.uuid4().hex[:8]}"
    groups = [tree.parent / stem for tree in trees]
    remover = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, *groups, stdin=subprocess.PIPE, start_new_session=True
    )
    with ExitStack() as locks:
        try:
            for group in groups:
                _remove_abandoned(group.parent)
                _create(group)
                locks.enter_context(locked(group))
                _create(group / DAEMONS)
            yield groups
        finally:
            await remover.communicate(b"\n")


def _create(group: Path) -> None:
    try:
        group.mkdir()
        for file, weight in _WEIGHTS.items():
            if (group / file).exists():
                (group / file).write_text(weight)
        # In version 1, a new cpuset has no CPU and takes no process.
        if (group / "cpuset.effective_cpus").exists():
            for file in ("cpuset.cpus", "cpuset.mems"):
                (group / file).write_text((group.parent / file).read_text())
    except OSError as error:
        raise LabError(
            f"cannot make the cgroup {group}: {error.strerror}. A container must be privileged."
        ) from error


def _remove_abandoned(parent: Path) -> None:
    """Removes the cgroups left by a lab that was killed along with its clean-up process."""
    for group in parent.iterdir():
        with suppress(OSError):
            ours = re.fullmatch(rf"{PREFIX}.+-[0-9a-f]{{8}}", group.name)
            # `DAEMONS` is made only once the group is locked.
            if ours and (group / DAEMONS).exists():
                with locked(group):
                    _remove(group)


def _remove(group: Path) -> None:
    """Removes a cgroup and its children, except those that still have a process."""
    for path, _, _ in os.walk(group, topdown=False):
        with suppress(OSError):
            os.rmdir(path)


def _remove_when_empty(groups: list[Path], patience: float = 60) -> None:
    deadline = time.monotonic() + patience
    while groups := [group for group in groups if group.exists()]:
        if time.monotonic() > deadline:
            sys.exit(f"error: processes remain in the cgroup {groups[0]}")
        for group in groups:
            _remove(group)
        time.sleep(0.05)


if __name__ == "__main__":
    sys.stdin.read()
    _remove_when_empty([Path(name) for name in sys.argv[1:]])
