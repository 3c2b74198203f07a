"""Builds the conditions of a status, beside those that other controllers have written."""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import Literal

from msgspec.structs import replace

from kube.types import Condition

Verdict = tuple[bool | Literal["Unknown"], str, str]  # the status, the reason and the message

# What metav1.Condition allows.
_REASON = re.compile(r"[A-Za-z]([\w,:]{0,1022}\w)?", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_LONGEST_MESSAGE = 32768


def conditions(
    verdicts: Mapping[str, Verdict],
    previous: Collection[Condition],
    *,
    owned: Collection[str] = (),
    generation: int = 0,
) -> tuple[Condition, ...]:
    """Returns `previous` with a condition added or updated for each verdict.

    A transition time changes only when the status does. A condition without a verdict is removed if
    its type is in `owned`, and otherwise kept. The order is kept too, or two controllers could keep
    undoing each other's writes.
    """
    result = {old.type: old for old in previous if old.type in verdicts or old.type not in owned}
    for type_, (holds, reason, message) in verdicts.items():
        old = result.get(type_)
        since = old.last_transition_time if old and old.status == str(holds) else ""
        new = Condition(type_, str(holds), reason, message, since or _now())
        # An old CRD drops observedGeneration, so its absence is never the only reason for a write.
        if new != old:
            result[type_] = replace(new, observed_generation=generation)
    return tuple(result.values())


def made_valid(listed: Iterable[Condition]) -> list[Condition]:
    """Fills in the fields that current CRDs require, and that the first MCS CRD did not."""
    return [
        replace(
            each,
            status=each.status if each.status in ("True", "False") else "Unknown",
            reason=each.reason if _REASON.fullmatch(each.reason) else "Unspecified",
            message=each.message[:_LONGEST_MESSAGE],
            last_transition_time=(
                each.last_transition_time if _TIME.fullmatch(each.last_transition_time) else _now()
            ),
        )
        for each in listed
    ]


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
