"""Carries out a plan on the apiserver."""

from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import count

import structlog
from msgspec.structs import replace

from kube.errors import ApiError
from kube.informer import Informer
from kube.lanes import between_writes
from kube.reconciler import Plan, Verb, Write
from kube.reconciler.plan import gains, loses_any, reduced
from kube.types import EndpointSlice

_ATTEMPTS = 3

log = structlog.get_logger()


async def converge(
    slices: Informer[EndpointSlice],
    group: Hashable,
    plan: Callable[[], Plan],
    *,
    prefix: str,
    dry_run: bool,
    wrote: Callable[[Write], None],
) -> bool:
    """Plans for the group's slices and writes. New slices are named `prefix` and a number.

    If the plan was out of date, the next one is made at once. Returns False if it stopped early,
    because the work queue has the same key again.
    """

    async def send(names: Iterator[str], write: Write) -> None:
        if dry_run:
            name = write.slice.metadata.name or next(names)
            log.info(f"would {write.verb} slice", **_describe(write, name))
        else:
            name = await _send(slices, write, names)
            log.debug(f"{write.verb}d slice", **_describe(write, name))
            wrote(write)

    for attempts_left in reversed(range(_ATTEMPTS)):
        await slices.settle(group)
        names = _free_names(prefix, slices.group(group))
        try:
            return await carry_out(plan(), partial(send, names))
        except ApiError as error:
            if not (error.outdated and attempts_left):
                raise
    raise AssertionError("the last attempt returns or raises")


async def carry_out(plan: Plan, send: Callable[[Write], Awaitable[None]]) -> bool:
    """Sends the writes in order. A refusal holds back only what depends on it, and is raised last.

    Any other failure ends the plan at once.
    """
    refusals: list[ApiError] = []
    stranded: set[str] = set()

    async def lands(write: Write) -> bool:
        if write.verb is Verb.CREATE and any(map(_stops_all_creates, refusals)):
            return False
        try:
            await send(write)
        except ApiError as error:
            if not error.refused:
                raise
            refusals.append(error)
            return False
        return True

    finished = True
    for position, write in enumerate(plan):
        if position and not (finished := await between_writes()):
            break
        held_back = bool(stranded) and loses_any(write, stranded)
        if not held_back and await lands(write):
            continue
        missing = gains(write)
        lesser = reduced(write, stranded, with_gains=held_back)
        # A refused update that gains nothing would only be refused again.
        if lesser and (held_back or missing or write.verb is Verb.DELETE) and await lands(lesser):
            missing -= lesser.added
        stranded |= missing
    for refusal in refusals:
        if "NamespaceTerminating" not in refusal.causes:
            raise refusal
    return finished


def _stops_all_creates(refusal: ApiError) -> bool:
    return "NamespaceTerminating" in refusal.causes or "exceeded quota" in str(refusal)


def _free_names(prefix: str, existing: Sequence[EndpointSlice]) -> Iterator[str]:
    taken = {slice_.metadata.name for slice_ in existing}
    for number in count():
        if (name := f"{prefix}{number}") not in taken:
            yield name


async def _send(slices: Informer[EndpointSlice], write: Write, names: Iterator[str]) -> str:
    if write.verb is Verb.CREATE:
        return await _create(slices, write.slice, names)
    if write.verb is Verb.UPDATE:
        await slices.update(write.slice, partial(_as_sent, write.slice))
    else:
        await slices.delete(write.slice)
    return write.slice.metadata.name


async def _create(slices: Informer[EndpointSlice], new: EndpointSlice, names: Iterator[str]) -> str:
    while True:
        named = replace(new, metadata=replace(new.metadata, name=next(names)))
        try:
            return (await slices.create(named, partial(_as_sent, named))).metadata.name
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            # It may be our own, from a create whose answer was lost: then plan again with it.
            found = await slices.refresh(new.metadata.namespace, named.metadata.name)
            if found and not found.metadata.deletion_timestamp and slices.same_group(found, new):
                raise


def _as_sent(sent: EndpointSlice, stored: EndpointSlice) -> EndpointSlice:
    """The stored slice, less any details that a webhook added to its endpoints or ports.

    The webhook would add them again after each write that tried to take them out.
    """
    if (stored.endpoints, stored.ports) == (sent.endpoints, sent.ports):
        return stored
    if _essentials(stored) != _essentials(sent):
        return stored
    return replace(stored, endpoints=sent.endpoints, ports=sent.ports)


def _essentials(slice_: EndpointSlice) -> object:
    endpoints = {(each.addresses, each.conditions) for each in slice_.endpoints}
    return endpoints, {(each.name, each.port, each.protocol) for each in slice_.ports}


def _describe(write: Write, name: str) -> dict[str, object]:
    return {
        "namespace": write.slice.metadata.namespace,
        "slice": name,
        "added": len(write.added),
        "removed": len(write.removed),
    }
