"""What is known of the fleet at one moment. Times are Unix times.

Any text in it may come from a peer, so escape it before it is shown.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import NoAnswerError
from daemon.runtime.findings import Severity

# The daemon sends something every second.
STALE_AFTER = 5.0


@dataclass(frozen=True)
class Answer:
    """What one context has said so far. With an `error`, any `status` is the last one known."""

    context: str  # or the daemon's address
    status: pb.ListClustersResponse | None = None
    error: NoAnswerError | None = None
    heard_at: float | None = None
    listed: bool = False  # all of its services are known
    older_release: bool = False  # it gives its status, but no services
    optional: bool = False  # it came from --all-contexts, so it need not have a daemon
    by_address: bool = False  # it came from --debug-address, so it may run in no Pod


class Presence(StrEnum):
    """What we have from a cluster's own daemon."""

    ASKING = "asking"
    ANSWERED = "answered"
    OLDER_RELEASE = "older release"
    NO_ANSWER = "no answer"
    EXPORTER_ONLY = "exporter only"
    NOT_ASKED = "not asked"  # it has no context, so only its peers speak of it


@dataclass(frozen=True)
class Cluster:
    """One cluster. Until its daemon or a peer names it, `name` is that of its context.

    Where contexts share a name, it is followed by the context, as in "east (staging)".
    """

    name: str
    presence: Presence
    answer: Answer | None = None  # None if it has no context

    @property
    def context(self) -> str:
        return self.answer.context if self.answer else ""

    @property
    def mesh_name(self) -> str:
        """The name by which its peers know it."""
        status = self.answer.status if self.answer else None
        return status.replica.cluster_name if status else self.name

    @property
    def status(self) -> pb.ListClustersResponse | None:
        """Its daemon's status, unless that has stopped answering."""
        return self.answer.status if self.answer and not self.answer.error else None

    def age(self, now: float) -> float | None:
        """Seconds since its daemon last said anything. None if it never has."""
        heard_at = self.answer.heard_at if self.answer else None
        return None if heard_at is None else max(0.0, now - heard_at)

    def is_stale(self, now: float) -> bool:
        """Whether we have data from it that may no longer be true."""
        age = self.age(now)
        return age is not None and (self.status is None or age > STALE_AFTER)


@dataclass(frozen=True)
class Link:
    """How the cluster `reader` sees its peer. Round trips are in seconds."""

    reader: str
    peer: str
    etcd: str  # "connecting", "ready", "stale", "expired" or "refused"
    pods: str = ""  # "reachable", "unreachable", "never answered" or "not probed"; empty if unknown
    etcd_round_trip: float | None = None
    pods_round_trip: float | None = None
    mode: str = ""  # "Drained" or "Blocked", or else empty
    # All that the reader's daemon says. None if the link is known only from its member record.
    reported: pb.Cluster | None = None


class ServiceKey(NamedTuple):
    namespace: str
    name: str
    kind: str  # "global", "import" or "alias"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" + (" (import)" if self.kind == "import" else "")


class Mark(StrEnum):
    """What is notable about a service in one cluster, the most serious first."""

    NO_ENDPOINT = "no endpoint"
    CONFLICT = "conflict"
    FAILED_OVER = "failed over"
    LAST_CLUSTER = "last cluster"
    DRAINED = "drained"
    LIMITED = "limited"

    @property
    def is_problem(self) -> bool:
        return self not in (Mark.DRAINED, Mark.LIMITED)


class Cell(NamedTuple):
    """A service as the clients of one cluster find it. `state` has its sources."""

    ready: int
    marks: tuple[Mark, ...]
    state: pb.ServiceState

    def __str__(self) -> str:
        return f"{self.ready} {', '.join(self.marks)}".rstrip()


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong, however many clusters see it."""

    severity: Severity
    reason: str  # a CamelCase word
    cluster: str  # where to look; empty if no one cluster is at fault
    message: str  # one line that names the cause and the cluster
    fix: str = ""  # as the daemon of `fix_from` would write it
    fix_from: str = ""
    seen_by: tuple[str, ...] = ()
    service: ServiceKey | None = None  # the service that it is about, or one of them
    services: int = 0  # how many services it affects
    fails: bool = True  # it makes the fleet's status not ok


class ServiceRow(NamedTuple):
    """One service in every cluster that has it. A row that has not changed is the same object."""

    key: ServiceKey
    cells: Mapping[str, Cell]  # by `Cluster.context`
    has_problem: bool  # one of its marks is a problem
    problem: pb.Step | None  # the first thing wrong in any cluster


class Change(NamedTuple):
    """Something that happened while the fleet was being followed."""

    time: float
    cluster: str
    text: str
    severity: Severity = Severity.NOTE
    service: ServiceKey | None = None


class Expiry(NamedTuple):
    time: float
    cluster: str
    what: str  # such as "the CA of west"


@dataclass(frozen=True)
class Fleet:
    """A snapshot of the fleet, which never changes."""

    clusters: Sequence[Cluster] = ()  # those with a context first, in the order given
    links: Mapping[tuple[str, str], Link] = field(default_factory=dict)  # by reader and peer
    services: Sequence[ServiceRow] = ()  # sorted by key
    problems: Sequence[Problem] = ()  # root causes first
    changes: Sequence[Change] = ()  # the latest first
    expiries: Sequence[Expiry] = ()  # the earliest first
    skipped: Sequence[str] = ()  # the contexts of --all-contexts that have nothing of ours

    @property
    def contexts(self) -> dict[str, str]:
        """The context of each cluster that has one, by the cluster's name."""
        return {each.name: each.context for each in reversed(self.clusters) if each.context}

    @property
    def importers(self) -> list[Cluster]:
        """The clusters that have a column in the table of services."""
        return [c for c in self.clusters if c.answer and c.presence is not Presence.EXPORTER_ONLY]

    @property
    def listed(self) -> bool:
        """Whether every cluster has listed its services, or has failed to."""
        answers = (each.answer for each in self.clusters if each.answer)
        return all(each.listed or each.error or each.older_release for each in answers)

    @property
    def exit_status(self) -> int:
        """2 if a daemon does not answer, or else 1 if the fleet is not ok, or else 0."""
        if not self.clusters or any(c.presence is Presence.NO_ANSWER for c in self.clusters):
            return 2
        return int(any(each.fails for each in self.problems))


class Leg(NamedTuple):
    """The way of a service's endpoints from one cluster to another, or to itself."""

    exporter: str
    importer: str
    verdict: pb.Step  # the first thing wrong, or else what the importer has from the exporter
    steps: Sequence[pb.Step]


@dataclass(frozen=True)
class Journey:
    """One service, followed from each exporter to each importer."""

    title: str  # such as "shop/cart (import)"
    verdict: pb.Step  # the first thing wrong; its `cluster` is the exporter, if it is about one
    found_in: str  # the cluster that reports the verdict; empty if it sums up all of them
    legs: Sequence[Leg]
    answers: Mapping[str, pb.ExplainServiceResponse]  # by context, for every cluster that answered
    absent: Sequence[str]  # the clusters that do not use the service
    errors: Mapping[str, NoAnswerError]  # by context
