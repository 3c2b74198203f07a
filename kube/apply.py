"""Carries out a plan on the apiserver."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count

import structlog
from msgspec.structs import replace

from kube.errors import ApiError
from kube.informer import Informer
from kube.reconciler import Plan, Verb, Write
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
) -> None:
    """Plans for the group's slices and writes. New slices are named `prefix` and a number.

    The first failure ends a plan, since its later writes count on the earlier ones. If the plan
    was only out of date, the next one is made at once.
    """
    for attempts_left in reversed(range(_ATTEMPTS)):
        await slices.settle(group)
        names = _free_names(prefix, slices.group(group))
        try:
            for write in plan():
                if dry_run:
                    name = write.slice.metadata.name or next(names)
                    log.info(f"would {write.verb} slice", **_describe(write, name))
                else:
                    name = await _send(slices, write, names)
                    log.debug(f"{write.verb}d slice", **_describe(write, name))
                    wrote(write)
        except ApiError as error:
            if "NamespaceTerminating" in error.causes:
                return
            if not (error.outdated and attempts_left):
                raise
        else:
            return


def _free_names(prefix: str, existing: Sequence[EndpointSlice]) -> Iterator[str]:
    taken = {slice_.metadata.name for slice_ in existing}
    for number in count():
        if (name := f"{prefix}{number}") not in taken:
            yield name


async def _send(slices: Informer[EndpointSlice], write: Write, names: Iterator[str]) -> str:
    if write.verb is Verb.CREATE:
        return await _create(slices, write.slice, names)
    if write.verb is Verb.UPDATE:
        await slices.update(write.slice)
    else:
        await slices.delete(write.slice)
    return write.slice.metadata.name


async def _create(slices: Informer[EndpointSlice], new: EndpointSlice, names: Iterator[str]) -> str:
    while True:
        named = replace(new, metadata=replace(new.metadata, name=next(names)))
        try:
            return (await slices.create(named)).metadata.name
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            # It may be our own, from a create whose answer was lost: then plan again with it.
            found = await slices.refresh(new.metadata.namespace, named.metadata.name)
            if found and not found.metadata.deletion_timestamp and slices.same_group(found, new):
                raise


def _describe(write: Write, name: str) -> dict[str, object]:
    return {
        "namespace": write.slice.metadata.namespace,
        "slice": name,
        "added": len(write.added),
        "removed": len(write.removed),
    }
