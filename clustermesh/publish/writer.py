"""The lock that lets one exporter at a time write a cluster's keys, and the keys' lease."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import structlog
from aetcd import rpc

from clustermesh.etcd import Connection, DeniedError, EtcdError, Span
from clustermesh.etcd.messages import KeyValue
from clustermesh.formats.keyspace import HEARTBEAT_KEY, config_key
from clustermesh.formats.validate import escaped
from clustermesh.publish.heartbeat import heartbeat, needs_continuing

KeyChange = tuple[bytes, bytes | None]  # a key, and its new value or None to delete it

_LOCK_TTL = 6
_LOCK_POLL_PERIOD = 0.5
_UNLOCK_TIMEOUT = 0.5

log = structlog.get_logger()


def lock_key(cluster: str) -> str:
    return f"clustermesh-sync/exporter/{cluster}"


async def read_key(connection: Connection, key: str) -> KeyValue | None:
    return (await connection.read(Span.key(key))).get(key.encode())


async def may_write(connection: Connection, span: Span) -> bool:
    """Whether our user may read and write the span. It changes nothing."""
    start, end = span
    # etcd checks permissions for a transaction's operations even if its condition is false, and
    # this condition is never true.
    never = rpc.Compare(key=start, target="VERSION", result="LESS", version=0)
    operations = [
        rpc.RequestOp(request_range=rpc.RangeRequest(key=start, range_end=end)),
        rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=start, range_end=end)),
    ]
    try:
        await connection.call(
            connection.kv.Txn, rpc.TxnRequest(compare=[never], success=operations)
        )
    except DeniedError:
        return False
    return True


class Writer:
    """Writes a cluster's keys, on their lease, for as long as it holds the cluster's lock.

    The lock is in etcd, not in Kubernetes: replicas that each have an etcd must all write.
    """

    def __init__(self, connection: Connection, cluster: str, identity: str, ttl: int) -> None:
        self.connection = connection
        self.lease = 0
        self._cluster = cluster
        self._identity = identity.encode()
        self._ttl = ttl
        self._lock = lock_key(cluster).encode()
        self._lock_lease = 0

    async def acquire(
        self, problem: Callable[[], Awaitable[str]], has_ended: Callable[[str], bool]
    ) -> None:
        """Takes the lock, once it is free or its holder `has_ended`, and `problem` reports none."""
        announced: bytes | str = ""
        while True:
            held = await self._read(self._lock)
            holder = held.value if held else b""
            if held and holder != self._identity and not has_ended(holder.decode(errors="replace")):
                if announced != holder:
                    announced = holder
                    message = "standing by: another exporter writes this etcd"
                    log.info(message, holder=escaped(holder))
            elif cause := await problem():
                if announced != cause:
                    announced = cause
                    log.warning("not taking the lock: our view is not current", error=cause)
            elif await self._take_lock(held.mod_revision if held else 0):
                break
            await asyncio.sleep(_LOCK_POLL_PERIOD)
        # Reusing the last writer's lease means that a restart rewrites no key.
        lease, ttl = await self._stored_lease()
        self.lease = lease if ttl == self._ttl else await self._grant(self._ttl)

    async def try_acquire(self) -> bool:
        """Takes the lock and a new lease for the keys. Returns False if the lock is held."""
        if taken := await self._take_lock(0):
            self.lease = await self._grant(self._ttl)
        return taken

    async def preserve(self, heartbeat_period: float) -> None:
        """Renews the stored keys' lease and the heartbeat whenever nobody holds the lock.

        Without this, every key would expire during a long outage of the apiserver. It changes no
        record, and does not renew a lease or heartbeat that readers already count as dead. Ends
        only by raising EtcdError.
        """
        while True:
            if not await self._read(self._lock) and (lease := (await self._stored_lease())[0]):
                await self._renew(lease)
                last = await self._read(HEARTBEAT_KEY.encode())
                if last and needs_continuing(last.value, heartbeat_period):
                    await self._transact(self._lock_at(0), [_operation(*heartbeat(), lease)])
            await asyncio.sleep(_LOCK_POLL_PERIOD)

    async def renew(self) -> None:
        """Keeps renewing the keys' lease and the lock's. Ends only by raising EtcdError."""
        while True:
            for lease in (self.lease, self._lock_lease):
                await self._renew(lease)
            # Readers count the writer as dead once half of the lease's TTL has passed.
            await asyncio.sleep(min(self._ttl, _LOCK_TTL) / 4)

    async def commit(self, changes: Sequence[KeyChange]) -> int:
        """Makes all the changes or none, and only while the lock is ours. Returns the revision."""
        operations = [_operation(key, value, self.lease) for key, value in changes]
        held = rpc.Compare(key=self._lock, target="VALUE", value=self._identity)
        response = await self._transact(held, operations)
        if not response.succeeded:
            raise EtcdError(f"we no longer hold {lock_key(self._cluster)}")
        return int(response.header.revision)

    async def release(self) -> None:
        """Deletes the lock, so that a successor need not wait. The keys and their lease stay."""
        if self._lock_lease:
            with suppress(EtcdError, TimeoutError):
                async with asyncio.timeout(_UNLOCK_TIMEOUT):
                    await self.commit([(self._lock, None)])

    async def _read(self, key: bytes) -> KeyValue | None:
        return await read_key(self.connection, key.decode())

    def _lock_at(self, revision: int) -> Any:
        """The condition that the lock was last written at that revision; 0 if it is free."""
        return rpc.Compare(key=self._lock, target="MOD", mod_revision=revision)

    async def _take_lock(self, revision: int) -> bool:
        self._lock_lease = await self._grant(_LOCK_TTL)
        take = _operation(self._lock, self._identity, self._lock_lease)
        return bool((await self._transact(self._lock_at(revision), [take])).succeeded)

    async def _stored_lease(self) -> tuple[int, int]:
        """The last writer's lease and its TTL, if over half of that is left; otherwise zeros."""
        config = await self._read(config_key(self._cluster).encode())
        if config and config.lease:
            left, granted = await self.connection.lease_left(config.lease)
            # With less left, readers distrust the keys. Renewing would make them trust records
            # that we have not checked yet.
            if left > granted / 2:
                return config.lease, granted
        return 0, 0

    async def _renew(self, lease: int) -> None:
        request = rpc.LeaseKeepAliveRequest(ID=lease)
        if (await self.connection.call(self._keep_alive, request)).TTL <= 0:
            raise EtcdError("our lease has expired")

    async def _grant(self, ttl: int) -> int:
        request = rpc.LeaseGrantRequest(TTL=ttl)
        return int((await self.connection.call(self.connection.leases.LeaseGrant, request)).ID)

    async def _transact(self, condition: Any, operations: list[Any]) -> Any:
        request = rpc.TxnRequest(compare=[condition], success=operations)
        return await self.connection.call(self.connection.kv.Txn, request)

    async def _keep_alive(self, request: Any, **options: object) -> Any:
        """Renews a lease once. It wraps etcd's streaming call so that `Connection.call` fits."""
        stream = self.connection.leases.LeaseKeepAlive(iter([request]), **options)
        responses = [response async for response in stream]
        if not responses:
            raise EtcdError("etcd did not answer a lease renewal")
        return responses[0]


def _operation(key: bytes, value: bytes | None, lease: int) -> Any:
    if value is None:
        return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key))
    return rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value, lease=lease))
