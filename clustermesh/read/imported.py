"""What the local cluster holds of each peer. After a restart, it is our only memory."""

from collections.abc import Set

from clustermesh.formats.records import Name


class Imported:
    """Answers for a local cluster that holds nothing. The daemon overrides it."""

    async def had_nodes(self, cluster: str) -> bool:
        """Whether the cluster's slices were written while its cache had node records."""
        return False

    async def priorities(self, cluster: str, exports: bool) -> tuple[Set[Name], Set[Name]]:
        """The cluster's services, or exports, that are in use here; and all that are wanted."""
        return frozenset(), frozenset()
