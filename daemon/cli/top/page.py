"""`View`, from which each page is drawn, and `Page`, which draws a line only when asked for it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from daemon.cli.top.lines import DIM, Line, line
from daemon.fleet.model import Change, Cluster, Expiry, Fleet, Problem, ServiceKey

STALE = "~"


class ClusterKey(NamedTuple):
    name: str


class LinkKey(NamedTuple):
    reader: str
    peer: str


class ProblemKey(NamedTuple):
    """What stays the same of a problem while its wording changes."""

    reason: str
    cluster: str
    service: ServiceKey | None

    @classmethod
    def of(cls, problem: Problem) -> "ProblemKey":
        return cls(problem.reason, problem.cluster, problem.service)


# What the cursor can be on.
Subject = ServiceKey | ClusterKey | LinkKey | ProblemKey | Change | Expiry


@dataclass(frozen=True)
class View:
    """The fleet at the time `now`, and how the user is looking at it."""

    fleet: Fleet
    now: float
    width: int
    filter: str = ""
    first_column: int = 0  # of the services' clusters, when not all of them fit

    @cached_property
    def words(self) -> list[str]:
        return self.filter.lower().split()

    def matches(self, *texts: str) -> bool:
        """Whether each word of the filter is in one of the texts."""
        whole = " ".join(texts).lower()
        return all(map(whole.__contains__, self.words))

    @cached_property
    def stale(self) -> dict[str, Cluster]:
        return {each.name: each for each in self.fleet.clusters if each.is_stale(self.now)}

    def label(self, cluster: str) -> str:
        """The cluster's name, marked if what it told us is stale."""
        return STALE * (cluster in self.stale) + cluster

    def nothing(self, text: str) -> "Page":
        """A page that says why it is empty."""
        return page_of([(None, line(("Nothing matches the filter." if self.words else text, DIM)))])


@dataclass(frozen=True)
class Page:
    """Lines that scroll under a fixed `head`. The cursor stops on those that have a subject."""

    subjects: Sequence[Subject | None]
    draw: Callable[[int], Line]
    head: Sequence[Line] = ()

    def __len__(self) -> int:
        return len(self.head) + len(self.subjects)

    def rows(self, most: int | None = None) -> list["Row"]:
        """The head, and the first lines."""
        first = enumerate(self.subjects[:most])
        return [*text_rows(self.head), *((subject, self.draw(i)) for i, subject in first)]


Row = tuple[Subject | None, Line]


def page_of(rows: Iterable[Row], head: Sequence[Line] = ()) -> Page:
    drawn = list(rows)
    return Page([subject for subject, _ in drawn], lambda index: drawn[index][1], head)


def text_rows(lines: Iterable[Line]) -> list[Row]:
    return [(None, each) for each in lines]
