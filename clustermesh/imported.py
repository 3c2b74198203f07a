"""What the local cluster holds of each peer. After a restart, it is our only memory."""


class Imported:
    """Answers for a local cluster that holds nothing. The daemon overrides it."""

    async def had_nodes(self, cluster: str) -> bool:
        """Whether the cluster's slices were written while its cache had node records."""
        return False
