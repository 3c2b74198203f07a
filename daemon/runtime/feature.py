"""The `Feature` record, which describes one feature to the process, to doctor and to cleanup."""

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
    """An error from a feature's own server, such as Consul. `code` is 0 if it did not answer."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code

    @property
    def fix(self) -> str:
        return ""


class Permission(NamedTuple):
    """An RBAC rule that a feature needs. `resource` may end in a subresource.

    The rule is cluster-wide unless it has a `name`. A named object is in `namespace`, or else in
    our own namespace.
    """

    group: str
    resource: str
    verbs: tuple[str, ...]
    name: str = ""
    namespace: str | None = None


class Expiry(NamedTuple):
    """Something that stops working at a Unix time. `what` is as in the debug API."""

    time: float
    what: str
    cluster: str


class OptionalApi(NamedTuple):
    """A kind that a cluster may lack, with the problem and the fix that doctor then reports.

    `binding` means that, where the kind is installed, the sync needs permission to read it.
    """

    resource: Resource[Any]
    problem: str
    fix: str
    binding: bool = False


@dataclass(frozen=True, kw_only=True)
class Feature:
    """One feature's controllers, tasks, metrics, permissions and checks.

    Building it does no I/O, so doctor and cleanup build it too.
    """

    name: str
    controllers: Sequence[Controller[Any]] = ()
    tasks: Mapping[str, Task] = field(default_factory=dict)
    leader_tasks: Mapping[str, Task] = field(default_factory=dict)
    collectors: Sequence[Collector] = ()
    # For /readyz: why the process must get no traffic now, though it has started. Empty if it may.
    why_unready: Callable[[], Iterable[str]] = tuple
    # For status: what is wrong, summed up over all Services.
    problems: Callable[[], Iterable[Finding]] = tuple
    # For status: what will expire, and whether this cluster's exporter runs, if it can tell.
    expiries: Callable[[], Iterable[Expiry]] = tuple
    exporter_is_live: Callable[[], bool | None] = lambda: None
    # For the summary of all services: the imports that have a conflict or cannot be made, and why.
    troubled_imports: Callable[[], Mapping[Name, Sequence[str]]] = dict
    # For explain: its findings about one Service.
    findings: Callable[[Name], Iterable[Finding]] = lambda _: ()
    # For explain: its findings about one import.
    import_findings: Callable[[Name], Iterable[Finding]] = lambda _: ()
    # For doctor. `when_off` says what stops working if the daemon lacks these permissions.
    permissions: Sequence[Permission] = ()
    when_off: str = ""
    api: OptionalApi | None = None
    checks: Sequence[Callable[[], Awaitable[Iterable[Finding]]]] = ()
    # For cleanup: what it has written, for one remote cluster or for all.
    leftovers: Callable[[str | None], Awaitable[list[Leftover]]] | None = None
