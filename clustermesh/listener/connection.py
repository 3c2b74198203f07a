"""Moves bytes between one admitted peer, its `Relay` and etcd."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from clustermesh.listener import limits
from clustermesh.listener.relay import Relay
from clustermesh.listener.stats import Reason, RefusedError
from clustermesh.listener.tls import TlsStream

_READ_BYTES = 64 * 1024
# Each read takes some CPU however little it brings, so it counts as at least this much.
_MIN_BYTES_PER_READ = 64


@dataclass
class Usage:
    """What all of one peer's connections share."""

    request_bytes: limits.Allowance
    relays: set[Relay] = field(default_factory=set)


async def serve_peer(
    peer: TlsStream, etcd_socket: Path, usage: Usage, on_refusal: Callable[[RefusedError], None]
) -> None:
    """Relays a peer's calls until either side closes. Raises RefusedError if we close it."""
    try:
        reader, writer = await asyncio.open_unix_connection(str(etcd_socket))
    except OSError as error:
        message = f"cannot connect to etcd at {etcd_socket}: {error.strerror}"
        raise RefusedError(Reason.ETCD_UNAVAILABLE, message) from None
    clock = asyncio.get_running_loop().time
    relay = Relay(on_refusal, clock(), usage.relays)
    usage.relays.add(relay)

    def flush() -> None:
        if relay.to_peer:
            peer.write(relay.to_peer)
            relay.to_peer.clear()
        if relay.to_etcd and not writer.is_closing():
            writer.write(bytes(relay.to_etcd))
            relay.to_etcd.clear()

    async def requests() -> None:
        while True:
            relay.from_peer(peer.read(), clock())
            flush()
            await writer.drain()
            await peer.drain()
            size = max(await peer.receive(), _MIN_BYTES_PER_READ)
            # Even with no delay this gives other connections a turn.
            await asyncio.sleep(usage.request_bytes.spend(size, clock()))

    async def answers() -> None:
        while data := await reader.read(_READ_BYTES):
            relay.from_etcd(data)
            flush()
            await peer.drain()
        raise ConnectionResetError

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(requests())
            group.create_task(answers())
            while True:
                await asyncio.sleep(limits.CHECK_SECONDS)
                relay.check(clock())
                flush()
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        if isinstance(first, RefusedError):
            relay.say_goodbye(first)
            peer.write(relay.to_peer)
        raise first from None
    finally:
        usage.relays.remove(relay)
        writer.transport.abort()
