"""Places one family's endpoints in slices, touching as few slices as it can."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf

from kube.reconciler.endpoints import Groups, Ports, port_set
from kube.reconciler.hostnames import with_original_hostnames
from kube.reconciler.plan import SliceChange
from kube.reconciler.template import Template
from kube.types import Endpoint, EndpointSlice


@dataclass(slots=True)
class _Draft:
    """The planned contents of a slice. `old` is the slice that it updates, once that is chosen."""

    old: EndpointSlice | None
    ports: Ports
    endpoints: list[Endpoint]


def pack(
    family: str,
    wanted: Groups,
    slices: Sequence[EndpointSlice],
    template: Template,
    hostnames: Mapping[str, str],
    limit: int,
) -> Iterator[SliceChange]:
    """Yields the changes that put the `wanted` endpoints into slices. It empties `wanted`.

    1. Keep each wanted endpoint in the slice that has it, and drop the other endpoints.
    2. Add the new endpoints to the slices that have changed anyway, and then to new slices.
    3. If there is no endpoint at all, plan one empty placeholder.
    4. Reuse slices that are no longer needed in place of new ones, and delete the rest.
    """

    def is_current(draft: _Draft) -> bool:
        old = draft.old
        return (
            old is not None
            and old.endpoints == tuple(draft.endpoints)
            and port_set(old.ports) == draft.ports
            and template.matches(old.metadata)
            and with_original_hostnames(old.metadata, old.endpoints, hostnames) == old.metadata
        )

    by_ports: dict[Ports, list[EndpointSlice]] = defaultdict(list)
    for old in slices:
        by_ports[port_set(old.ports)].append(old)

    pruned = {ports: _prune(by_ports[ports], ports, wanted[ports], is_current) for ports in wanted}
    spare = [old for ports, group in by_ports.items() if ports not in wanted for old in group]
    spare += [old for _, _, emptied in pruned.values() for old in emptied]
    # Keeping neighbours together lets a change of port rewrite each slice in place.
    spare.sort(key=lambda old: -len(old.endpoints))
    slice_of = {had.addresses[0]: at for at, old in enumerate(spare) for had in old.endpoints}

    drafts: list[_Draft] = []
    for ports, (changed, untouched, _) in pruned.items():
        pending = sorted(
            wanted[ports].values(), key=lambda new: slice_of.get(new.addresses[0], inf)
        )
        drafts += _place(pending, ports, changed, untouched, limit)
    if not wanted:
        # A placeholder tells consumers "no endpoints" from "not synced yet".
        drafts.append(_Draft(None, (), []))
    _recycle(spare, [draft for draft in drafts if draft.old is None])

    for draft in drafts:
        if not is_current(draft):
            meta = template.stamp(draft.old.metadata if draft.old else None)
            meta = with_original_hostnames(meta, draft.endpoints, hostnames)
            yield SliceChange(
                draft.old, EndpointSlice(meta, family, (*draft.endpoints,), draft.ports)
            )
    for old in spare:
        yield SliceChange(old, None)


def _prune(
    slices: Sequence[EndpointSlice],
    ports: Ports,
    pending: dict[str, Endpoint],
    is_current: Callable[[_Draft], bool],
) -> tuple[list[_Draft], list[_Draft], list[EndpointSlice]]:
    """Keeps each wanted endpoint in the first slice that has it, and removes it from `pending`.

    Returns the slices that changed, those that did not, and those that keep no endpoint.
    """
    changed: list[_Draft] = []
    untouched: list[_Draft] = []
    emptied: list[EndpointSlice] = []
    for old in slices:
        kept = [new for had in old.endpoints if (new := pending.pop(had.addresses[0], None))]
        draft = _Draft(old, ports, kept)
        # Kubernetes keeps a slice that was empty already, but it never makes one. We do: if a
        # write is refused, the slice still loses its dead endpoints, which may be all of them.
        if not kept:
            emptied.append(old)
        elif is_current(draft):
            untouched.append(draft)
        else:
            changed.append(draft)
    return changed, untouched, emptied


def _place(
    pending: list[Endpoint],
    ports: Ports,
    changed: list[_Draft],
    untouched: list[_Draft],
    limit: int,
) -> list[_Draft]:
    """Adds the `pending` endpoints to slices, and returns the drafts that need a write.

    It fills the slices that are written anyway, and then new ones. A last, partial batch goes into
    an unchanged slice if one has room for all of it.
    """
    for draft in sorted(changed, key=lambda draft: -len(draft.endpoints)):
        room = max(0, limit - len(draft.endpoints))
        draft.endpoints += pending[:room]
        del pending[:room]
    for start in range(0, len(pending), limit):
        batch = pending[start : start + limit]
        with_room = [draft for draft in untouched if len(draft.endpoints) + len(batch) <= limit]
        if with_room and len(batch) < limit:
            draft = max(with_room, key=lambda draft: len(draft.endpoints))
        else:
            draft = _Draft(None, ports, [])
        draft.endpoints += batch
        changed.append(draft)
    return changed


def _recycle(spare: list[EndpointSlice], new: Sequence[_Draft]) -> None:
    """Gives each new draft the spare slice with most of its addresses, which saves a write."""
    if not new:
        return
    # From the end, a placeholder is taken first.
    free = dict(enumerate(sorted(spare, key=lambda old: (-len(old.endpoints), -len(old.ports)))))
    slice_of = {had.addresses[0]: at for at, old in free.items() for had in old.endpoints}
    for draft in new:
        if not free:
            break
        overlap = Counter(slice_of.get(endpoint.addresses[0], -1) for endpoint in draft.endpoints)
        best = next((at for at, _ in overlap.most_common() if at in free), next(reversed(free)))
        draft.old = free.pop(best)
    spare[:] = free.values()
