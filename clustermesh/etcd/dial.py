"""Opens a connection to whichever of a peer's endpoints answers first."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from urllib.parse import quote

import grpc

from clustermesh.etcd.connection import Connection
from clustermesh.etcd.errors import EtcdError
from clustermesh.peers.etcd_config import EtcdConfig, Target, join_host_port
from clustermesh.peers.tls import TlsError

_DIAL_TIMEOUT = 5
# How long we wait for an endpoint before we also dial the next one.
_HEAD_START = 0.5
_MAX_MESSAGE_BYTES = 64 * 1024 * 1024
# How much etcd may send before we ask for more: 20 MiB a second on a link with a 100 ms round trip.
_WINDOW_BYTES = 2 * 1024 * 1024


@asynccontextmanager
async def connect(
    config: EtcdConfig, order: Sequence[Target] | None = None
) -> AsyncIterator[Connection]:
    """Connects to the first etcd endpoint that answers, or raises EtcdError.

    The credentials are read on each call, so they can rotate.
    """
    targets = order or config.targets
    credentials = _credentials(config) if any(target.tls for target in targets) else None
    connections = [Connection(_channel(target, credentials), target) for target in targets]
    try:
        chosen = await _first_to_answer(connections)
        for other in connections:
            if other is not chosen:
                await other.close()
        yield chosen
    finally:
        for connection in connections:
            await connection.close()


async def _first_to_answer(connections: Sequence[Connection]) -> Connection:
    answered: list[Connection] = []
    failures: list[str] = []

    async def dial(connection: Connection, delay: float) -> None:
        await asyncio.sleep(delay)
        try:
            await connection.probe(_DIAL_TIMEOUT)
        except EtcdError as error:
            failures.append(f"{connection.target}: {error}")
            return
        answered.append(connection)
        for task in dials:
            task.cancel()

    async with asyncio.TaskGroup() as group:
        dials = [
            group.create_task(dial(connection, min(index, 4) * _HEAD_START))
            for index, connection in enumerate(connections)
        ]
    if not answered:
        raise EtcdError("cannot reach " + "; ".join(sorted(failures)))
    return answered[0]


def _channel(target: Target, credentials: grpc.ChannelCredentials | None) -> grpc.aio.Channel:
    address = f"dns:///{join_host_port(target.address, target.port)}"
    options: list[tuple[str, object]] = [
        ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
        # Without this, a new channel would reuse the old one's socket, which may be dead.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
        ("grpc.enable_channelz", 0),  # nothing reads its statistics
        # To size its window, gRPC would ping after each event, which wakes both ends once more.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", _WINDOW_BYTES),
        ("grpc.service_config_disable_resolution", 1),
    ]
    if target.is_socket:
        address = f"unix://{quote(target.address)}"
        options.append(("grpc.default_authority", target.host))
    if credentials is None or not target.tls:
        return grpc.aio.insecure_channel(address, options)
    options.append(("grpc.ssl_target_name_override", join_host_port(target.host, target.port)))
    return grpc.aio.secure_channel(address, credentials, options)


def _credentials(config: EtcdConfig) -> grpc.ChannelCredentials:
    try:
        pems = config.credentials.read()
    except TlsError as error:
        raise EtcdError(str(error)) from error
    return grpc.ssl_channel_credentials(*pems)
