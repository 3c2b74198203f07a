"""Orders slice writes, so that an address that moves between slices is never missing."""

from collections.abc import Iterable, Set
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from kube.reconciler.hostnames import original_hostnames, with_original_hostnames
from kube.types import EndpointSlice, ObjectMeta


class Verb(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"


class SliceChange(NamedTuple):
    """One slice before and after. An update's `new` has the name and revision of `old`."""

    old: EndpointSlice | None
    new: EndpointSlice | None


class Write(NamedTuple):
    """One planned create, update or delete of a slice, with the addresses added and removed.

    A create's slice has no name yet. `old` is the slice that an update or delete replaces.
    """

    verb: Verb
    slice: EndpointSlice
    added: frozenset[str]
    removed: frozenset[str]
    old: EndpointSlice | None = None


Plan = list[Write]


def order(changes: Iterable[SliceChange], *, may_create: bool = True) -> Plan:
    """Orders creates, updates, then deletes. A moving address is added before it is removed."""
    writes = [_write(change) for change in changes]
    plan = [write for write in writes if write.verb is Verb.CREATE and may_create]
    # Addresses on their way to a slice that is not written yet.
    in_transit = {address for write in writes for address in write.added}
    for write in plan:
        in_transit -= write.added

    updates = [write for write in writes if write.verb is Verb.UPDATE]
    deletes = [write for write in writes if write.verb is Verb.DELETE]
    while updates:
        safe = (at for at, write in enumerate(updates) if in_transit.isdisjoint(write.removed))
        if (at := next(safe, None)) is not None:
            write = updates.pop(at)
        elif may_create:
            # Slices that trade endpoints each wait for the other. A new slice breaks the cycle.
            at = max(range(len(updates)), key=lambda at: len(updates[at].added))
            write, delete = _split(updates.pop(at))
            deletes.append(delete)
        else:
            break
        plan.append(write)
        in_transit -= write.added
    return plan + [write for write in deletes if in_transit.isdisjoint(write.removed)]


def gains(write: Write) -> frozenset[str]:
    """The addresses that the write adds to its slice."""
    return _after(write) - _addresses(write.old)


def loses_any(write: Write, addresses: Set[str]) -> bool:
    """Whether the write removes any of these addresses from its slice."""
    return not addresses.isdisjoint(_addresses(write.old) - _after(write))


def reduced(write: Write, unmoved: Set[str], *, with_gains: bool) -> Write | None:
    """The part of an update or a delete that depends on no other write; None if there is none.

    `unmoved` addresses were to move to a slice that could not be written, so they stay in this one.
    Endpoints that no longer exist are still removed. New ones are added only `with_gains`.
    """
    old = write.old
    if old is None:
        return None
    staying = _after(write) | unmoved
    endpoints = {e.addresses[0]: e for e in old.endpoints if e.addresses[0] in staying}
    hostnames = original_hostnames(old.metadata)
    if write.verb is Verb.UPDATE and set(old.ports) == set(write.slice.ports):
        updated = _after(write)
        hostnames = {ip: name for ip, name in hostnames.items() if ip not in updated}
        hostnames |= original_hostnames(write.slice.metadata)
        for new in write.slice.endpoints:
            has_room = with_gains and len(endpoints) < len(write.slice.endpoints)
            if has_room or new.addresses[0] in endpoints:
                endpoints[new.addresses[0]] = new
    meta = with_original_hostnames(old.metadata, endpoints.values(), hostnames)
    smaller = replace(old, metadata=meta, endpoints=tuple(endpoints.values()))
    return None if smaller == old else _write(SliceChange(old, smaller))


def _after(write: Write) -> frozenset[str]:
    return _addresses(None if write.verb is Verb.DELETE else write.slice)


def _addresses(slice_: EndpointSlice | None) -> frozenset[str]:
    return frozenset([endpoint.addresses[0] for endpoint in slice_.endpoints] if slice_ else ())


def _write(change: SliceChange) -> Write:
    before, after = _addresses(change.old), _addresses(change.new)
    slice_ = change.new or change.old
    assert slice_ is not None
    verb = Verb.CREATE if not change.old else Verb.UPDATE if change.new else Verb.DELETE
    return Write(verb, slice_, after - before, before - after, change.old)


def _split(update: Write) -> tuple[Write, Write]:
    """Turns an update into the create of a new slice and the delete of the old one."""
    meta = update.slice.metadata
    fresh = ObjectMeta(
        namespace=meta.namespace,
        labels=meta.labels,
        annotations=meta.annotations,
        owner_references=meta.owner_references,
    )
    return (
        Write(Verb.CREATE, replace(update.slice, metadata=fresh), update.added, frozenset()),
        Write(Verb.DELETE, update.slice, frozenset(), update.removed, update.old),
    )
