"""Keeps a restricted peer from taking an import over with a backdated export. It does no I/O.

The oldest export wins a conflict, and a peer writes its own export's date. So for a peer that its
PeerPolicy restricts, the import records a date that the peer cannot move back:

1. An export that is older than one already in the import is dated from when it arrives.
2. Any other export keeps its own date, as first read.
3. The recorded date lasts as long as the export, so that editing the policy changes no winner.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from clustermesh.formats.records import Export
from daemon.features.mcs.exports.memory import is_inferred
from kube.mcs import ServiceImport

DATES_ANNOTATION = "clustermesh-sync.dev/counted-from"


def recorded_dates(imported: ServiceImport) -> dict[str, datetime]:
    text = imported.metadata.annotations.get(DATES_ANNOTATION, "{}")
    with suppress(msgspec.DecodeError, OverflowError):  # someone has edited it
        dates = msgspec.json.decode(text, type=dict[str, datetime])
        return {cluster: date.astimezone(UTC) for cluster, date in dates.items()}
    return {}


def describe_dates(dates: Mapping[str, datetime]) -> str | None:
    """Encodes the dates as the annotation's value; None if there are none."""
    return msgspec.json.encode(dates, order="sorted").decode() if dates else None


def counted_dates(
    exports: Sequence[Export],
    current_exports: Mapping[str, Export],
    recorded: Mapping[str, datetime],
    restricted: Collection[str],
    now: datetime,
) -> dict[str, datetime]:
    """The effective date of each restricted peer's export, by cluster.

    `current_exports` are already part of the import, and `recorded` are the dates that it stores.
    """
    dates = {}
    for export in exports:
        before = current_exports.get(export.cluster)
        if export.cluster in recorded:
            dates[export.cluster] = max(export.created, recorded[export.cluster])
        elif export.cluster in restricted and before and not is_inferred(export):
            dates[export.cluster] = max(export.created, before.created)
    ahead = [each for each in with_dates(exports, dates) if each.cluster in current_exports]
    for export in exports:
        if export.cluster in restricted and export.cluster not in {*current_exports, *dates}:
            overtakes = any(is_inferred(each) or export.created <= each.created for each in ahead)
            latest = max((each.created for each in ahead), default=now)
            just_after = latest + timedelta(microseconds=1)
            dates[export.cluster] = max(now, just_after) if overtakes else export.created
    return dates


def with_dates(exports: Sequence[Export], dates: Mapping[str, datetime]) -> list[Export]:
    return [replace(e, created=dates[e.cluster]) if e.cluster in dates else e for e in exports]
