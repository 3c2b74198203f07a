"""Lists one peer's records into a new table, within the peer's memory budget."""

from collections.abc import Callable, Set
from contextlib import aclosing

from clustermesh.etcd import Connection, Span
from clustermesh.formats.records import Name
from clustermesh.read.health import Dataset
from clustermesh.read.imported import Imported
from clustermesh.read.store.budget import WANTED
from clustermesh.read.store.decoding import decode_batch
from clustermesh.read.store.pacing import Pace
from clustermesh.read.store.table import RecordChange, Table


class Listing:
    """Reads a peer's records at one revision into `table`, and each key's lease into `leases`."""

    def __init__(self, connection: Connection, dataset: Dataset, earlier: Table) -> None:
        self.revision = 0
        self._connection = connection
        self._dataset = dataset
        self._earlier = earlier
        self._start_over()

    async def run(self, imported: Imported) -> None:
        """Reads the records in key order. If they do not all fit, starts over in this order:

        1. The services that are already imported from this peer.
        2. The other services that the local cluster wants.
        3. The rest, for as long as there is room.
        """
        if not self._earlier.budget.exceeded:
            if await self._read_rest() and await self._wanted_ones_fit(imported):
                return
            self._start_over()
        cluster, exports, budget = self.table.cluster, self.table.exports, self.table.budget
        budget.in_use, wanted = await imported.priorities(cluster, exports)
        budget.prioritized = budget.in_use | wanted
        unreadable = await self._read_services(budget.in_use)
        unreadable |= await self._read_services(wanted - budget.in_use)
        if not await self._read_rest():
            for service in unreadable:
                budget.leave_out(service)
        budget.listed()
        if (await imported.priorities(cluster, exports))[1] - budget.prioritized:
            budget.request_listing()

    def _start_over(self) -> None:
        old = self._earlier
        self.table = Table(
            old.cluster, self._dataset.config, old.wanted, old.exports, old.budget.limit
        )
        self.leases: dict[bytes, int] = {}

    async def _wanted_ones_fit(self, imported: Imported) -> bool:
        """Whether the budget has room to decode the wanted services.

        Just after a restart the local Services are not loaded, so nothing is wanted yet. If records
        were decoded in the order in which those arrive, a service that was left out before the
        restart could take the room of one that is in use.
        """
        table, pace = self.table, Pace()
        most = table.budget.used + sum(entry.decoded_bytes for entry in table.records.values())
        if most > table.budget.limit * WANTED:
            table.budget.in_use, wanted = await imported.priorities(table.cluster, table.exports)
            for service in (*table.budget.in_use, *wanted):
                table.reconsider(service)
                await pace.pause_if_due()
        return not table.budget.exceeded

    async def _read_services(self, services: Set[Name]) -> set[Name]:
        """Reads `services` into the table. Returns namespaces with a bad key of unknown service."""
        unreadable: set[Name] = set()

        def may_be_theirs(key: bytes) -> bool:
            service = self.table.service_of(key)
            return not service[1] or service in services

        def is_theirs(change: RecordChange) -> bool:
            if change.rejection and not change.service[1]:
                unreadable.add(change.service)
            return change.service in services

        for namespace in sorted({namespace for namespace, _ in services}):
            await self._read(f"{namespace}/", may_be_theirs, is_theirs, until_full=False)
        return unreadable

    async def _read_rest(self) -> bool:
        """Reads the keys that the table lacks, until one does not fit. Returns whether all did."""
        return await self._read("", lambda _: True, lambda _: True, until_full=True)

    async def _read(
        self,
        under: str,
        takes_key: Callable[[bytes], bool],
        takes_change: Callable[[RecordChange], bool],
        until_full: bool,
    ) -> bool:
        table, start = self.table, len(self._dataset.prefix)
        span = Span.prefix(self._dataset.prefix + under)
        async with aclosing(self._connection.pages(span, self.revision)) as pages:
            async for revision, page in pages:
                self.revision = revision
                found = {kv.key[start:]: kv for kv in page}
                keys = [key for key in found if key not in self.leases and takes_key(key)]
                values = ((key, found[key].value) for key in keys)
                changes = await decode_batch(table, values, self._earlier, takes=takes_change)
                table.apply(changes)
                self.leases |= {key: found[key].lease for key in keys if table.holds(key)}
                if until_full and len(changes) < len(keys):
                    return False
        return True
