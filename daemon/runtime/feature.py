"""The record in which a feature tells the process, doctor and cleanup all that they need of it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prometheus_client.registry import Collector

from daemon.runtime.controller import Controller
from daemon.runtime.findings import Finding
from daemon.runtime.leftovers import Leftover
from daemon.runtime.supervisor import Task
from kube.cache.store import Name
from kube.types import Resource

WATCH = ("list", "watch")
READ = ("get", *WATCH)
MANAGE = (*READ, "create", "update", "delete")


class FeatureError(Exception):
    """A failure of a server that only one feature knows. `code` is 0 if there was no answer."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code

    @property
    def fix(self) -> str:
        return ""


class Permission(NamedTuple):
    """A rule of a Role. `resource` may end in a subresource.

    It is cluster-wide, unless it has a `name`: that object is in `namespace`, or else in our own.
    """

    group: str
    resource: str
    verbs: tuple[str, ...]
    name: str = ""
    namespace: str | None = None


class OptionalApi(NamedTuple):
    """A kind that a cluster may lack, with what doctor then says.

    If it is `binding`, a cluster that has it cannot be synced without the right to read it.
    """

    resource: Resource[Any]
    problem: str
    fix: str
    binding: bool = False


@dataclass(frozen=True, kw_only=True)
class Feature:
    """What one feature consists of. Making one does no I/O, so doctor and cleanup make them too."""

    name: str
    controllers: Sequence[Controller[Any]] = ()
    tasks: Mapping[str, Task] = field(default_factory=dict)
    leader_tasks: Mapping[str, Task] = field(default_factory=dict)
    collectors: Sequence[Collector] = ()
    # For status: what is wrong, summed up over all Services.
    problems: Callable[[], Iterable[Finding]] = tuple
    # For explain: what it has to say of one Service.
    findings: Callable[[Name], Iterable[Finding]] = lambda _: ()
    # And of the steps that lead to a derived Service, given its name or that of its import.
    import_findings: Callable[[Name], Iterable[Finding]] = lambda _: ()
    # For doctor. If the daemon runs without those permissions, `when_off` says what it then lacks.
    permissions: Sequence[Permission] = ()
    when_off: str = ""
    api: OptionalApi | None = None
    checks: Sequence[Callable[[], Awaitable[Iterable[Finding]]]] = ()
    # For cleanup: what it has written, for one remote cluster or for all.
    leftovers: Callable[[str | None], Awaitable[list[Leftover]]] | None = None
