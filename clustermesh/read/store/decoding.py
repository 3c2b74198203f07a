"""Decodes records without blocking the event loop: on arrival, once wanted, or on demand."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import structlog

from clustermesh.formats.records import MAX_BACKENDS, Name, Record, RecordError, merge
from clustermesh.read.store.budget import MAX_SLICES
from clustermesh.read.store.entry import Entry
from clustermesh.read.store.pacing import Pace
from clustermesh.read.store.table import RecordChange, Table
from clustermesh.read.store.view_writer import ViewWriter

_RECONSIDER_PERIOD = 60.0
_RECONSIDERED_AT_ONCE = 100

log = structlog.get_logger()


async def decode_batch(
    table: Table,
    values: Iterable[tuple[bytes, bytes | None]],
    earlier: Table | None = None,
    *,
    gains_only: bool = False,
    takes: Callable[[RecordChange], bool] = lambda _: True,
) -> list[RecordChange]:
    """Decodes the new values of distinct keys, and returns the changes that fit the budget.

    A value of None is a delete. `earlier` and `gains_only` are as for `Table.decode`. Changes for
    which `takes` is false are skipped.
    """
    pace = Pace()
    changes: list[RecordChange] = []
    listed: Counter[Name] = Counter()
    new_keys: Counter[Name] = Counter()
    added = 0
    for key, value in values:
        change = await pace.run(table.decode(key, value, earlier, gains_only))
        if not takes(change):
            continue
        wanted, growth = table.wanted(change.service), table.growth(change)
        if entry := change.entry:
            # Free now the decoded records that `apply` would free, to bound the batch's memory.
            listed[entry.service] += entry.summary.listed
            too_many = listed[entry.service] > max(MAX_BACKENDS, entry.summary.listed)
            if too_many or not wanted:
                entry.record = None
        fits = growth <= 0 or table.budget.has_room(change.service, added + growth, wanted)
        old = table.records.get(entry.name) if entry else None
        if fits and entry and (old is None or old.service != entry.service):
            new_keys[entry.service] += 1
            fits = (
                len(table.services.get(entry.service, ())) + new_keys[entry.service] <= MAX_SLICES
            )
        if fits:
            changes.append(change)
            added += growth
        elif instead := table.leave_out(change):
            changes.append(instead)
    return changes


async def decode_newly_wanted(writer: ViewWriter) -> None:
    """Decodes each service that becomes wanted, whether its peer is reachable or not."""
    view = writer.view
    while True:
        writer.decode_needed.clear()
        pace = Pace()
        for service in list(view.table.undecoded):
            if service in view.table.undecoded:
                await _decode_service(writer, service, pace)
        await writer.decode_needed.wait()


async def announce_backlog(writer: ViewWriter) -> None:
    """Calls the listeners for large batches of changes, with pauses for other work."""
    while True:
        await writer.announcement_needed.wait()
        pace = Pace()
        while writer.announce_next():
            await pace.pause_if_due()


async def reconsider_periodically(writer: ViewWriter) -> None:
    """Checks every minute which services are wanted, in case a `reconsider` call was missed.

    The work is spread over the minute, since on a large mesh it would delay urgent changes.
    """
    while True:
        services = list(writer.view.table.services)
        starts = range(0, len(services) or 1, _RECONSIDERED_AT_ONCE)
        for start in starts:
            for service in services[start : start + _RECONSIDERED_AT_ONCE]:
                writer.reconsider(service)
            await asyncio.sleep(_RECONSIDER_PERIOD / len(starts))


async def _decode_service(writer: ViewWriter, service: Name, pace: Pace) -> None:
    view = writer.view
    try:
        for entry in view.table.entries(service):
            entry.record = await pace.run(entry.decoded())
    except RecordError as error:
        # A value that decoded once can fail later, since the nesting limit depends on the stack.
        # The service stays undecoded, which blocks the removal of its endpoints.
        log.warning("cannot decode a record again", cluster=view.name, error=str(error))
        view.table.undecoded.discard(service)
    else:
        writer.decoded(service)


async def read(entries: Sequence[Entry]) -> Record | None:
    """Merges a service's entries into one record. Any decoding that this needs is not stored."""
    pace = Pace()
    return merge([await pace.run(entry.decoded()) for entry in entries]) if entries else None
