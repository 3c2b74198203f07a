"""The verdict on one peer's Pod network, as a state machine. It does no I/O and reads no clock.

| Verdict        | A round is answered                | A round is silent                    |
|----------------|------------------------------------|--------------------------------------|
| NOT_PROBED     | REACHABLE                          | NEVER_ANSWERED                       |
| NEVER_ANSWERED | REACHABLE                          | no change                            |
| REACHABLE      | no change                          | UNREACHABLE, unless there is a doubt |
| UNREACHABLE    | REACHABLE after RECOVERY of those  | no change; RECOVERY starts over      |

A peer that has no address goes back to NOT_PROBED. Times are seconds on a monotonic clock.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

from daemon.imports.health import Reach

RECOVERY = 10.0
# After our start, a peer's etcd gets at least this long to replace the stored addresses.
START_GRACE = 10.0
# Answers that are further apart than this do not count as a steady series.
_LONGEST_GAP = 3.0
# Addresses that fall silent within this time of each other have failed together.
_TOGETHER = 3.0


class Round(NamedTuple):
    """The addresses that answered one round of probes, each with its round-trip time.

    An address in `reset` has a Pod, but nothing listens there, as after a crash.
    """

    accepted: Mapping[str, float] = {}
    reset: Mapping[str, float] = {}


class Doubt(StrEnum):
    """Why a silent round does not prove that the Pod network is down."""

    OWN_CLUSTER = auto()  # this cluster's Pods did not answer either
    ONE_ADDRESS = auto()  # the failure of one Pod would look the same
    OUTDATED = auto()  # the Pods may have been replaced while we could not read their addresses


@dataclass
class Verdict:
    """One peer's verdict, with the evidence that the next one depends on."""

    started_at: float  # when this process started
    reach: Reach = Reach.NOT_PROBED
    addresses: tuple[str, ...] = ()
    current: bool = False  # whether the peer lists those addresses now
    awaited: bool = False  # whether its etcd may yet give current addresses
    outdated: bool = False  # whether too many of them have gone silent since it last did
    doubt: Doubt | None = None  # about the last round
    preferred: str = ""  # the address that answered last
    round_trip: float | None = None
    _answering_since: float = math.inf
    _answered_at: float = -math.inf
    _intact_at: float = -math.inf

    @property
    def first(self) -> tuple[str, ...]:
        """The addresses that a round starts with.

        While the peer cannot be read, that is all of them, to notice its Pods going one by one.
        """
        if not self.current:
            return self.addresses
        return (self.preferred,) if self.preferred in self.addresses else self.addresses[:1]

    def answered_throughout(self, start: float, until: float) -> bool:
        """Whether every round was answered, from one sent by `start` to one sent after `until`."""
        return self._answering_since <= start and self._answered_at >= until

    def set_addresses(self, addresses: tuple[str, ...], *, current: bool) -> None:
        self.addresses, self.current = addresses, current
        self.outdated &= not current
        if not addresses:
            self.reach, self.doubt, self.round_trip = Reach.NOT_PROBED, None, None
            self._answering_since = math.inf

    def observe(self, result: Round, sent_at: float, *, own_cluster_answers: bool) -> None:
        """Applies the result of the round that began at `sent_at`."""
        has_answered = self.reach in (Reach.REACHABLE, Reach.UNREACHABLE)
        # A firewall can send resets too, so they count only on a path that has worked.
        answers = {**result.reset, **result.accepted} if has_answered else result.accepted
        self.doubt = None
        if answers:
            self._answered(answers, sent_at)
            return
        self._answering_since = math.inf
        if not has_answered:
            self.reach = Reach.NEVER_ANSWERED
        elif self.reach is Reach.REACHABLE:
            self.doubt = self._doubt(sent_at, own_cluster_answers)
            self.reach = Reach.REACHABLE if self.doubt else Reach.UNREACHABLE

    def _answered(self, answers: Mapping[str, float], sent_at: float) -> None:
        self.preferred = min(answers, key=answers.__getitem__)
        self.round_trip = answers[self.preferred]
        if sent_at > self._answered_at + _LONGEST_GAP:
            self._answering_since = math.inf
        self._answering_since, self._answered_at = min(self._answering_since, sent_at), sent_at
        # A rollout replaces Pods in waves, whereas a cut silences all that are left at once.
        if self.current or 3 * len(answers) > 2 * len(self.addresses):
            self._intact_at = sent_at
        self.outdated = sent_at > self._intact_at + _TOGETHER
        if self.reach is not Reach.UNREACHABLE or sent_at >= self._answering_since + RECOVERY:
            self.reach = Reach.REACHABLE

    def _doubt(self, sent_at: float, own_cluster_answers: bool) -> Doubt | None:
        if not own_cluster_answers:
            return Doubt.OWN_CLUSTER
        if len(self.addresses) == 1:
            return Doubt.ONE_ADDRESS
        untried = self.round_trip is None and not self.current
        may_be_replaced = self.awaited or sent_at < self.started_at + START_GRACE
        return Doubt.OUTDATED if self.outdated or (untried and may_be_replaced) else None
