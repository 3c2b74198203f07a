"""A small etcd client for setting up tests. It shares no code with the client under test."""

from collections.abc import Iterator, Mapping
from typing import Any

import grpc
from aetcd import rpc

from lab.errors import LabError
from lab.pki import Identity

# etcd's default limits are 128 operations and 1.5 MiB a request.
_BATCH_KEYS = 128
_BATCH_BYTES = 1 << 20
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]


class EtcdError(LabError):
    def __init__(self, code: grpc.StatusCode, details: str | None) -> None:
        super().__init__(f"etcd answered {code.name}: {details}")
        self.code = code


def prefix_end(prefix: str) -> bytes:
    encoded = prefix.encode()
    return encoded[:-1] + bytes([encoded[-1] + 1])


class EtcdAdmin:
    """An etcd client that authenticates with a certificate, or without one on a Unix socket.

    Calls wait up to `timeout` seconds for the server to come up. `put` and `delete` return the new
    revision.
    """

    def __init__(self, address: str, identity: Identity | None, timeout: float = 30) -> None:
        if identity:
            files = (identity.ca, identity.key, identity.cert)
            credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
            self.channel = grpc.aio.secure_channel(address, credentials, _CHANNEL_OPTIONS)
        else:
            options = [*_CHANNEL_OPTIONS, ("grpc.default_authority", "localhost")]
            self.channel = grpc.aio.insecure_channel(f"unix://{address}", options)
        self._timeout = timeout
        self._kv = rpc.KVStub(self.channel)
        self._leases = rpc.LeaseStub(self.channel)

    async def close(self) -> None:
        await self.channel.close()

    async def call(self, method: Any, request: Any, timeout: float | None = None) -> Any:
        """Calls a method of any `aetcd.rpc` stub that was made on `channel`."""
        try:
            return await method(request, timeout=timeout or self._timeout, wait_for_ready=True)
        except grpc.aio.AioRpcError as error:
            raise EtcdError(error.code(), error.details()) from error

    async def put(self, key: str, value: str | bytes, lease: int = 0) -> int:
        return _revision(await self.call(self._kv.Put, _put(key, value, lease)))

    async def put_many(self, values: Mapping[str, str | bytes], lease: int = 0) -> None:
        """Writes the keys in order, in as few transactions as etcd's limits allow."""
        for batch in _batches(values, lease):
            await self.call(self._kv.Txn, rpc.TxnRequest(success=batch))

    async def get(self, key: str) -> bytes | None:
        answer = await self.call(self._kv.Range, rpc.RangeRequest(key=key.encode()))
        return answer.kvs[0].value if answer.kvs else None

    async def get_prefix(self, prefix: str) -> dict[str, bytes]:
        return {entry.key.decode(): entry.value for entry in await self.entries(prefix)}

    async def entries(self, prefix: str) -> list[Any]:
        """Returns the KeyValue messages under `prefix`, with each key's lease and revisions."""
        request = rpc.RangeRequest(key=prefix.encode(), range_end=prefix_end(prefix))
        return list((await self.call(self._kv.Range, request)).kvs)

    async def delete(self, key: str, *, prefix: bool = False) -> int:
        end = prefix_end(key) if prefix else b""
        request = rpc.DeleteRangeRequest(key=key.encode(), range_end=end)
        return _revision(await self.call(self._kv.DeleteRange, request))

    async def grant(self, ttl: int) -> int:
        return int((await self.call(self._leases.LeaseGrant, rpc.LeaseGrantRequest(TTL=ttl))).ID)

    async def revoke(self, lease: int) -> None:
        await self.call(self._leases.LeaseRevoke, rpc.LeaseRevokeRequest(ID=lease))

    async def leases(self) -> list[int]:
        answer = await self.call(self._leases.LeaseLeases, rpc.LeaseLeasesRequest())
        return [lease.ID for lease in answer.leases]

    async def status(self, timeout: float | None = None) -> Any:
        """The member's status. It has `leader`, and a `header` with the IDs and the revision."""
        method = rpc.MaintenanceStub(self.channel).Status
        return await self.call(method, rpc.StatusRequest(), timeout)

    async def compact(self) -> None:
        """Compacts all of etcd's history, so that no watch can resume from an earlier revision."""
        # etcd keeps the revision that it compacts at, so make that one a throwaway write.
        await self.put("lab/compaction", b"")
        revision = await self.delete("lab/compaction")
        await self.call(self._kv.Compact, rpc.CompactionRequest(revision=revision, physical=True))


def _revision(answer: Any) -> int:
    return int(answer.header.revision)


def _put(key: str, value: str | bytes, lease: int) -> Any:
    content = value.encode() if isinstance(value, str) else value
    return rpc.PutRequest(key=key.encode(), value=content, lease=lease)


def _batches(values: Mapping[str, str | bytes], lease: int) -> Iterator[list[Any]]:
    batch: list[Any] = []
    size = 0
    for key, value in values.items():
        operation = rpc.RequestOp(request_put=_put(key, value, lease))
        if batch and (len(batch) == _BATCH_KEYS or size + operation.ByteSize() > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(operation)
        size += operation.ByteSize()
    if batch:
        yield batch
