"""A local socket that leads to the leader's debug port, through the apiserver's port-forward."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass

from daemon.debug.target import Target
from daemon.diagnostics.leader import Leader, find_leader, forbidden
from daemon.diagnostics.no_answer import NoAnswerError, Silence
from daemon.runtime.serving.address import split_address
from kube.api.client import Client
from kube.api.portforward import forward
from kube.credentials import kubeconfig_credentials
from kube.errors import ApiError, CredentialsError


@dataclass
class Tunnel:
    """A Unix socket that is forwarded to the leader.

    `error` says why its last connection failed, since gRPC sees only that it was closed.
    """

    leader: Leader
    socket: str
    error: NoAnswerError | None = None


@asynccontextmanager
async def tunnel_to_leader(target: Target) -> AsyncIterator[Tunnel]:
    """Finds the leader, and opens a tunnel to it. Raises NoAnswerError."""
    credentials = kubeconfig_credentials(target.kubeconfig, target.context, target.warn)
    lease, usual_port = (
        (target.lease_name, target.lease_namespace),
        split_address(target.address)[1],
    )
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(target.timeout):
                client = await stack.enter_async_context(Client(credentials))
                leader = await find_leader(client, *lease, usual_port)
        except ApiError as error:
            final = isinstance(error, CredentialsError) or error.code in (401, 403)
            hint = ". Log in again, or check the kubeconfig's user." if error.code == 401 else ""
            raise NoAnswerError(f"{error}{hint}", final=final) from error
        except TimeoutError:
            message = f"found no leader within {target.timeout:g}s; see --timeout"
            raise NoAnswerError(message) from None
        yield await stack.enter_async_context(_listen(client, leader))


@asynccontextmanager
async def _listen(client: Client, leader: Leader) -> AsyncIterator[Tunnel]:
    """Forwards each connection to the tunnel's socket until the block ends."""
    connections: list[asyncio.Task[None]] = []
    failure: Exception | None = None

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.append(group.create_task(_carry(client, tunnel, reader, writer)))

    # Other users of this machine could connect to a loopback port, but not to this socket.
    with tempfile.TemporaryDirectory(prefix="clustermesh-sync-") as folder:
        tunnel = Tunnel(leader, f"{folder}/debug")
        async with asyncio.TaskGroup() as group:
            with closing(await asyncio.start_unix_server(accept, tunnel.socket)):
                try:
                    yield tunnel
                except Exception as error:  # noqa: BLE001 (the group would wrap it)
                    failure = error
            for connection in connections:
                connection.cancel()
    if failure:
        raise failure


async def _carry(
    client: Client, tunnel: Tunnel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    leader = tunnel.leader
    with closing(writer):
        try:
            await forward(client, leader.pod, leader.port, reader, writer)
        except ApiError as error:
            if error.code == 403:
                tunnel.error = forbidden("use pods/portforward", leader.pod.metadata.namespace)
            elif error.reason == "NotFound":
                tunnel.error = NoAnswerError(f"{leader} has just gone. Try again.")
            elif "connection refused" in str(error) and error.code == 502:
                tunnel.error = NoAnswerError(
                    f"nothing listens on port {leader.port} of loopback in {leader}. Check that "
                    "the daemon runs there, and its --debug-address.",
                    reason=Silence.DOWN,
                )
            else:
                tunnel.error = NoAnswerError(f"cannot forward a port to {leader}: {error}")
