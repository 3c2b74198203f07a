"""Builds the conditions of a status."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from kube.types import Condition

Verdict = tuple[bool, str, str]  # the status, the reason and the message


def conditions(
    verdicts: Mapping[str, Verdict], previous: Iterable[Condition]
) -> tuple[Condition, ...]:
    """A condition for each type. Its time changes only when its status does."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    since = {(old.type, old.status): old.last_transition_time for old in previous}
    return tuple(
        Condition(type_, str(holds), reason, message, since.get((type_, str(holds)), now))
        for type_, (holds, reason, message) in verdicts.items()
    )
