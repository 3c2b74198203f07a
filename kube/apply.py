"""Sends the reconciler's planned writes to the apiserver."""

from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import Generic

import structlog
from msgspec.structs import replace

from kube.cache.informer import Informer
from kube.cache.store import Index, K, Name, name_of
from kube.errors import ApiError
from kube.reconciler import Plan, Verb, Write
from kube.reconciler.plan import gains, loses_any, reduced
from kube.reconciler.template import TRIGGER_TIME_ANNOTATION
from kube.types import EndpointSlice
from kube.workqueue.queue import between_writes

_ATTEMPTS = 3

log = structlog.get_logger()


class SliceWriter(Generic[K]):
    """Writes EndpointSlices through their cache. A key of `index` names one group of slices."""

    def __init__(
        self, cache: Informer[EndpointSlice], index: Index[K, EndpointSlice], *, dry_run: bool
    ) -> None:
        self._cache = cache
        self._index = index
        self._dry_run = dry_run
        # The slices that a failed write left in an unknown state.
        self._unknown_state: dict[K, set[Name]] = {}
        # For `_rewrites`: the name of each written slice, and the addresses that it lost.
        self._history: dict[K, list[tuple[str, frozenset[str]]]] = {}

    async def converge(
        self, key: K, plan: Callable[[], Plan], prefix: str, wrote: Callable[[Write], None]
    ) -> bool:
        """Calls `plan`, and sends its writes. New slices are named `prefix` and a number.

        1. Read again any slice that an earlier failure left in an unknown state.
        2. Make the plan, and send its writes in order. `wrote` is called after each.
        3. Write once more each slice that has an address which another slice has just lost.
        4. If a write was based on an outdated slice, start again, up to three attempts in all.

        Returns False if it stopped early, because the key is in the work queue again.
        """
        for _ in range(_ATTEMPTS - 1):
            try:
                return await self._attempt(key, plan, prefix, wrote)
            except ApiError as error:
                if not error.outdated:
                    raise
        return await self._attempt(key, plan, prefix, wrote)

    async def _attempt(
        self, key: K, plan: Callable[[], Plan], prefix: str, wrote: Callable[[Write], None]
    ) -> bool:
        for name in self._unknown_state.get(key, ()):
            await self._cache.refresh(*name)
        self._unknown_state.pop(key, None)
        taken = {each.metadata.name for each in self._index[key]}
        names = (name for name in (f"{prefix}{n}" for n in count()) if name not in taken)

        async def send(write: Write) -> None:
            if self._dry_run:
                name = write.slice.metadata.name or next(names)
                log.info(f"would {write.verb} slice", **_describe(write, name))
            else:
                name = await self._send(key, write, names)
                self._history.setdefault(key, []).append((name, write.removed))
                log.debug(f"{write.verb}d slice", **_describe(write, name))
                wrote(write)

        async def rewrite() -> None:
            for write in self._rewrites(key):
                await send(write)
            self._history.pop(key, None)

        try:
            finished = await carry_out(plan(), send)
        except ApiError as error:
            if error.refused:
                await rewrite()
            raise
        await rewrite()
        return finished

    def _rewrites(self, key: K) -> Plan:
        """Plans an update of each slice that holds an address which another slice has since lost.

        Cilium drops an address when any slice loses it, and restores it only when a slice that has
        it is written.
        """
        history = list(enumerate(self._history.get(key, ())))
        written_at = {name: at for at, (name, _) in history}
        lost_at = {address: at for at, (_, removed) in history for address in removed}
        plan = []
        for slice_ in self._index[key] if lost_at else ():
            meta = slice_.metadata
            lost = lost_at.keys() & [each.addresses[0] for each in slice_.endpoints]
            last_loss = max((lost_at[address] for address in lost), default=-1)
            if last_loss > written_at.get(meta.name, -1) and not meta.deletion_timestamp:
                # The apiserver does not store an update that changes nothing.
                stamp = {TRIGGER_TIME_ANNOTATION: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}
                new = replace(slice_, metadata=replace(meta, annotations=meta.annotations | stamp))
                plan.append(Write(Verb.UPDATE, new, frozenset(), frozenset(), slice_))
        return plan

    async def _send(self, key: K, write: Write, names: Iterator[str]) -> str:
        """Sends one write, and returns the slice's name."""
        new = write.slice
        try:
            if write.verb is Verb.DELETE:
                await self._cache.delete(new)
            elif write.verb is Verb.UPDATE:
                await self._cache.update(new, partial(_as_sent, new))
            else:
                for name in names:
                    new = replace(new, metadata=replace(new.metadata, name=name))
                    if await self._create(key, new):
                        break
        except ApiError as error:
            # After any other 4xx the slice is unchanged, so the cached copy is still right.
            if error.outdated or not 400 <= error.code < 500:
                self._unknown_state.setdefault(key, set()).add(name_of(new))
                if write.removed:  # the write may have been stored
                    self._history.setdefault(key, []).append(("", write.removed))
            raise
        return new.metadata.name

    async def _create(self, key: K, new: EndpointSlice) -> bool:
        """Creates the slice. Returns False if someone else's slice has the name."""
        try:
            await self._cache.create(new, partial(_as_sent, new))
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            # It may be ours, from a create whose response was lost. Then raise, to plan again.
            found = await self._cache.refresh(*name_of(new))
            if found and not found.metadata.deletion_timestamp and self._index.key_of(found) == key:
                raise
            return False
        return True


async def carry_out(plan: Plan, send: Callable[[Write], Awaitable[None]]) -> bool:
    """Sends a plan's writes in order. Returns False if it stopped early for newer work.

    If the apiserver refuses a write, the others are still sent, but an address that was to move to
    the refused slice stays in its old one. The first refusal is raised at the end. Any other
    failure is raised at once.
    """
    refusals: list[ApiError] = []
    unmoved: set[str] = set()

    async def succeeds(write: Write) -> bool:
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
        held_back = bool(unmoved) and loses_any(write, unmoved)
        if not held_back and await succeeds(write):
            continue
        missing = gains(write)
        smaller = reduced(write, unmoved, with_gains=held_back)
        # A refused update that gains nothing would only be refused again.
        if (
            smaller
            and (held_back or missing or write.verb is Verb.DELETE)
            and await succeeds(smaller)
        ):
            missing -= smaller.added
        unmoved |= missing
    for refusal in refusals:
        if "NamespaceTerminating" not in refusal.causes:
            raise refusal
    return finished


def _stops_all_creates(refusal: ApiError) -> bool:
    return "NamespaceTerminating" in refusal.causes or "exceeded quota" in str(refusal)


def _as_sent(sent: EndpointSlice, stored: EndpointSlice) -> EndpointSlice:
    """The slice to cache: the stored one, without details that a webhook added to its lists.

    If those details were cached, each plan would remove them, and the webhook would add them again.
    """
    equal = (stored.endpoints, stored.ports) == (sent.endpoints, sent.ports)
    if not equal and _routing_fields(stored) != _routing_fields(sent):
        return stored
    # Where they are equal, cache the parts that we sent: other objects share their memory.
    meta, ours = stored.metadata, sent.metadata
    if (meta.labels, meta.owner_references) == (ours.labels, ours.owner_references):
        meta = replace(meta, labels=ours.labels, owner_references=ours.owner_references)
    return EndpointSlice(meta, stored.address_type, sent.endpoints, sent.ports)


def _routing_fields(slice_: EndpointSlice) -> object:
    endpoints = {(each.addresses, each.conditions) for each in slice_.endpoints}
    return endpoints, {(each.name, each.port, each.protocol) for each in slice_.ports}


def _describe(write: Write, name: str) -> dict[str, object]:
    return {
        "namespace": write.slice.metadata.namespace,
        "slice": name,
        "added": len(write.added),
        "removed": len(write.removed),
    }
