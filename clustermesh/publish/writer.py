"""The right to write a cluster's keys: a lock against other exporters, and a lease."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import structlog
from aetcd import rpc

from clustermesh.etcd import Connection, EtcdError, Span
from clustermesh.keyspace import config_key
from clustermesh.validate import escaped

Change = tuple[bytes, bytes | None]  # a key, and its new value or None to delete it

_LOCK_TTL = 6
_LOCK_POLL_PERIOD = 0.5
_UNLOCK_TIMEOUT = 0.5

log = structlog.get_logger()


def lock_key(cluster: str) -> str:
    return f"clustermesh-sync/exporter/{cluster}"


class Writer:
    """The lock is in etcd, not in Kubernetes: replicas that each have an etcd must all write."""

    def __init__(self, connection: Connection, cluster: str, identity: str, ttl: int) -> None:
        self.connection = connection
        self.lease = 0
        self._cluster = cluster
        self._identity = identity.encode()
        self._ttl = ttl
        self._lock = lock_key(cluster).encode()
        self._lock_lease = 0

    async def acquire(self) -> None:
        """Waits until no other exporter writes this cluster's keys."""
        announced = b""
        while (holder := await self._try_lock()) != self._identity:
            if holder not in (announced, b""):
                log.info("standing by: another exporter writes this etcd", holder=escaped(holder))
                announced = holder
            await asyncio.sleep(_LOCK_POLL_PERIOD)
        self.lease = await self._inherited_lease() or await self._grant(self._ttl)

    async def renew(self) -> None:
        """Ends only by raising EtcdError."""
        while True:
            for lease in (self.lease, self._lock_lease):
                request = rpc.LeaseKeepAliveRequest(ID=lease)
                if (await self.connection.call(self._keep_alive, request)).TTL <= 0:
                    raise EtcdError("our lease has expired")
            # Readers take a lease that is half spent for a dead writer's.
            await asyncio.sleep(min(self._ttl, _LOCK_TTL) / 4)

    async def commit(self, changes: Sequence[Change]) -> int:
        """Makes all the changes or none, and only while the lock is ours. Returns the revision."""
        operations = [_operation(key, value, self.lease) for key, value in changes]
        held = rpc.Compare(key=self._lock, target="VALUE", value=self._identity)
        response = await self._transact(held, operations)
        if not response.succeeded:
            raise EtcdError(f"we no longer hold {lock_key(self._cluster)}")
        return int(response.header.revision)

    async def release(self) -> None:
        """Spares a successor the wait for the lock's expiry. The keys and their lease stay."""
        if self._lock_lease:
            with suppress(EtcdError, TimeoutError):
                async with asyncio.timeout(_UNLOCK_TIMEOUT):
                    await self.commit([(self._lock, None)])

    async def _try_lock(self) -> bytes:
        """Returns who holds the lock now; nothing if a race for it was lost."""
        held = (await self.connection.read(Span(self._lock))).get(self._lock)
        if held and held.value != self._identity:
            return held.value
        self._lock_lease = await self._grant(_LOCK_TTL)
        revision = held.mod_revision if held else 0
        unchanged = rpc.Compare(key=self._lock, target="MOD", mod_revision=revision)
        take = _operation(self._lock, self._identity, self._lock_lease)
        return self._identity if (await self._transact(unchanged, [take])).succeeded else b""

    async def _inherited_lease(self) -> int:
        """The last writer's lease, if it is fit to go on with: then a restart rewrites nothing."""
        for config in (await self.connection.read(Span.key(config_key(self._cluster)))).values():
            if config.lease:
                left, granted = await self.connection.lease_left(config.lease)
                # Past half-way, readers distrust the keys. They must, until we have checked them.
                if granted == self._ttl and left > granted / 2:
                    return config.lease
        return 0

    async def _grant(self, ttl: int) -> int:
        request = rpc.LeaseGrantRequest(TTL=ttl)
        return int((await self.connection.call(self.connection.leases.LeaseGrant, request)).ID)

    async def _transact(self, condition: Any, operations: list[Any]) -> Any:
        request = rpc.TxnRequest(compare=[condition], success=operations)
        return await self.connection.call(self.connection.kv.Txn, request)

    async def _keep_alive(self, request: Any, **options: object) -> Any:
        """etcd offers this only as a stream; here it is a call like any other."""
        stream = self.connection.leases.LeaseKeepAlive(iter([request]), **options)
        responses = [response async for response in stream]
        if not responses:
            raise EtcdError("etcd did not answer a lease renewal")
        return responses[0]


def _operation(key: bytes, value: bytes | None, lease: int) -> Any:
    if value is None:
        return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key))
    return rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value, lease=lease))
