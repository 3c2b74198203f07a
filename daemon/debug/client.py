"""Connects to a daemon's debug API, and turns a failed call into a message with a fix."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

import grpc

from clustermesh.peers.tls import Credentials, TlsError
from daemon.debug.target import Target
from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import DebugServiceStub
from daemon.diagnostics.no_answer import NoAnswerError, Silence
from daemon.runtime.findings import safe
from daemon.runtime.serving.address import Address, split_address

if TYPE_CHECKING:
    from daemon.debug.v1.debug_pb2_grpc import DebugServiceAsyncStub

    Stub = DebugServiceAsyncStub
else:  # that class exists only in the type stubs
    Stub = DebugServiceStub

T = TypeVar("T")

# In the daemon's Pod, a command inherits the listen address, which may be a wildcard.
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.min_reconnect_backoff_ms", 10_000),  # despite its name, the deadline for a handshake
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
)


def connect(target: Target) -> AbstractAsyncContextManager[Stub]:
    """A stub for the daemon. A failure to reach it, or of a call, raises NoAnswerError."""
    return _connect_to_leader(target) if target.kubeconfig else _connect_to_address(target)


async def ask_each(
    targets: Sequence[Target], ask: Callable[[Target], Awaitable[T]]
) -> list[T | NoAnswerError]:
    """Calls `ask` for all the targets at once, and returns their results in the same order."""

    async def attempt(target: Target) -> T | NoAnswerError:
        try:
            return await ask(target)
        except NoAnswerError as error:
            return error

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(attempt(target)) for target in targets]
    return [task.result() for task in tasks]


@asynccontextmanager
async def _connect_to_address(target: Target) -> AsyncIterator[Stub]:
    host, port = split_address(target.address)
    address = Address(_WILDCARDS.get(host, host), port)
    async with _channel(f"dns:///{address}", target.tls, target.server_name) as channel:
        try:
            yield DebugServiceStub(channel)
        except grpc.RpcError as error:
            raise _no_answer(error, str(address), "--debug-address", target) from error


@asynccontextmanager
async def _connect_to_leader(target: Target) -> AsyncIterator[Stub]:
    from daemon.debug.tunnel import tunnel_to_leader  # slow to import, and only needed here

    # The tunnel ends on the Pod's loopback, so the certificate is checked as it is in the Pod.
    server_name = target.server_name or "127.0.0.1"
    async with (
        tunnel_to_leader(target) as tunnel,
        _channel(f"unix:{tunnel.socket}", target.tls, server_name) as channel,
    ):
        stub, leader = DebugServiceStub(channel), tunnel.leader
        try:
            status = await stub.ListClusters(pb.ListClustersRequest(), timeout=target.timeout)
            if (status.replica.identity, status.replica.role) != (leader.identity, pb.ROLE_LEADER):
                raise NoAnswerError(
                    f"the Lease names {leader.identity}, which has restarted or no longer leads. "
                    "Try again in 15 seconds, or use `status --wait`.",
                    reason=Silence.DOWN,
                )
            yield stub
        except grpc.RpcError as error:
            fallback = _no_answer(error, str(leader), "that the daemon runs there", target)
            raise tunnel.error or fallback from error


def _channel(address: str, tls: Credentials | None, server_name: str | None) -> grpc.aio.Channel:
    if tls is None:
        return grpc.aio.insecure_channel(address, _OPTIONS)
    try:
        pems = tls.read()
    except TlsError as error:
        raise NoAnswerError(str(error), final=True) from error
    override = [("grpc.ssl_target_name_override", server_name)] if server_name else []
    credentials = grpc.ssl_channel_credentials(*pems)
    return grpc.aio.secure_channel(address, credentials, [*_OPTIONS, *override])


def _no_answer(error: grpc.RpcError, who: str, suspect: str, target: Target) -> NoAnswerError:
    # gRPC starts its message with load-balancing details, which say nothing for one address.
    details = safe((error.details() or error.code().name).rpartition("last error: ")[2])
    details = re.sub(r"unix:\S+ ", "", details)  # the tunnel's socket means nothing to the user
    match error.code():
        case grpc.StatusCode.UNAVAILABLE if "Connection refused" in details:
            return NoAnswerError(
                f"nothing listens at {who}. Start `clustermesh-sync run`, or set "
                "--debug-address. For a daemon in a cluster, give --context or --kubeconfig.",
                reason=Silence.DOWN,
            )
        case grpc.StatusCode.UNAVAILABLE:
            check = (
                "that both ends trust each other's CA, and --debug-tls-server-name"
                if target.tls
                else "whether it wants --debug-tls-cert, --debug-tls-key and --debug-tls-ca"
            )
            return NoAnswerError(f"no answer from {who} ({details}). Check {suspect}, and {check}.")
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return timed_out(who, target.timeout or 0)
        case grpc.StatusCode.UNIMPLEMENTED:
            message = f"{who} is not the debug API of this release; check {suspect}"
            return NoAnswerError(message, final=True, reason=Silence.OLDER_RELEASE)
    return NoAnswerError(details, final=True)


def timed_out(who: str, seconds: float) -> NoAnswerError:
    return NoAnswerError(f"{who} did not answer within {seconds:g}s; see --timeout")
