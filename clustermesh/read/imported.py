"""Lets the readers ask what the local cluster has imported, which survives our restart."""

from collections.abc import Set

from clustermesh.formats.records import Name


class Imported:
    """What has been imported from each peer. This base class has nothing; the daemon extends it."""

    async def had_nodes(self, cluster: str) -> bool:
        """Whether the local slices record that KVStoreMesh had node records for this cluster."""
        return False

    async def priorities(self, cluster: str, exports: bool) -> tuple[Set[Name], Set[Name]]:
        """The names to read first from a peer that is over its memory budget.

        The first set has the services (or exports) that are already imported from this peer. The
        second has every service that the local cluster wants.
        """
        return frozenset(), frozenset()
