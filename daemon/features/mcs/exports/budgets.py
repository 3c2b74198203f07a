"""Limits each peer's number of imports, and the size of its exported metadata. No I/O.

Existing imports are kept. An export that would exceed a limit waits until there is room.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

import msgspec

from clustermesh.formats.records import Export
from daemon.features.mcs.copies import DIGEST_LENGTH
from daemon.features.mcs.marks import AllowList
from kube.cache.store import Name

MAX_METADATA_BYTES = 2 * 1024 * 1024


class Limit(StrEnum):
    IMPORTS = "OverMaxImports"
    METADATA = "OverMetadataBudget"


class Excess(NamedTuple):
    """The limit that an export exceeds, so that it or its new labels and annotations must wait."""

    limit: Limit
    size: int  # of its labels and annotations


class Budgets:
    """Counts each peer's imports and exported metadata, and tracks the exports that wait for room.

    Only `charge`, `queue` and `clear` change the state.
    """

    def __init__(self, allow_list: AllowList) -> None:
        self.waiting: defaultdict[str, dict[Name, Excess]] = defaultdict(dict)
        self._allow_list = allow_list
        self._sizes: dict[Name, Mapping[str, int]] = {}
        self._imports: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()

    def clear(self) -> None:
        for state in (self.waiting, self._sizes, self._imports, self._bytes):
            state.clear()

    def size_of(self, export: Export) -> int:
        """Estimates the bytes that the export's labels and annotations take in the apiserver.

        Each key is repeated in managedFields and has a digest. An entry on the allow-list is also
        on the Service.
        """
        labels, annotations = export.labels, export.annotations
        if not (labels or annotations):
            return 0
        copied = self._allow_list.labels(labels), self._allow_list.annotations(annotations)
        keys = [*labels, *annotations]
        size = len(msgspec.json.encode((labels, annotations, keys, copied)))
        return size + DIGEST_LENGTH * len(keys)

    def excess(self, export: Export, max_imports: int) -> Excess | None:
        """The limit that the export would exceed, if any."""
        peer, size = export.cluster, self.size_of(export)
        charged = self._sizes.get((export.namespace, export.name), {}).get(peer)
        if charged is None and self._imports[peer] >= max_imports:
            return Excess(Limit.IMPORTS, size)
        growth = size - (charged or 0)
        if growth > 0 and self._bytes[peer] + growth > MAX_METADATA_BYTES:
            return Excess(Limit.METADATA, size)
        return None

    def charge(self, name: Name, sizes: Mapping[str, int]) -> set[str]:
        """Counts the import and its metadata `sizes` against peers. Returns any that gain room."""
        before = self._sizes.pop(name, {})
        if sizes:
            self._sizes[name] = sizes
        self._imports.subtract(before.keys())
        self._imports.update(sizes.keys())
        self._bytes.subtract(before)
        self._bytes.update(sizes)
        return {peer for peer, size in before.items() if sizes.get(peer, -1) < size}

    def queue(self, name: Name, excesses: Mapping[str, Excess]) -> set[str]:
        """Records which peers' exports of the name wait. Returns the peers that stopped waiting."""
        left = {p for p, names in self.waiting.items() if name in names and p not in excesses}
        for peer in left:
            del self.waiting[peer][name]
            if not self.waiting[peer]:
                del self.waiting[peer]
        for peer, excess in excesses.items():
            self.waiting[peer][name] = excess
        return left

    def next_in_line(self, peer: str, max_imports: int) -> Name | None:
        """The name of the peer's longest-waiting export that now fits in its budgets, if any."""
        free_bytes = MAX_METADATA_BYTES - self._bytes[peer]
        for name, excess in self.waiting.get(peer, {}).items():
            charged = self._sizes.get(name, {}).get(peer)
            has_place = charged is not None or self._imports[peer] < max_imports
            if has_place and excess.size - (charged or 0) <= max(free_bytes, 0):
                return name
        return None
