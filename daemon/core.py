"""What the daemon's features are given to work with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from clustermesh.mesh import Mesh
from daemon.cli.run import RunOptions
from daemon.parts import Parts
from daemon.sync.controller import SyncController
from daemon.sync.local import Local
from kube.client import Client
from kube.store import Name


class Note(NamedTuple):
    """What a feature has to say about one Service, for `explain`."""

    topic: str
    ok: bool
    detail: str
    fix: str = ""


@dataclass(frozen=True)
class Core:
    """A feature is a function that takes this, and adds its parts, listeners and notes.

    `client` refuses to write on a standby and in a dry run.
    """

    options: RunOptions
    parts: Parts
    client: Client
    mesh: Mesh
    local: Local
    sync: SyncController
    notes: list[Callable[[Name], Iterable[Note]]] = field(default_factory=list)
