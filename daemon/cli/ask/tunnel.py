"""A local socket that leads to the leader's debug port, through the apiserver's port-forward."""

import asyncio
import tempfile
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from daemon.cli.ask.threads import in_thread
from daemon.cli.options.ask import ClientFlags
from daemon.cli.options.flags import DEFAULT_DEBUG_ADDRESS, users_kubeconfig
from daemon.cli.output import print_aside
from daemon.diagnostics.leader import Leader, find_leader, forbidden
from daemon.diagnostics.no_answer import NoAnswerError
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


@contextmanager
def tunnel_to_leader(options: ClientFlags, context: str | None) -> Iterator[Tunnel]:
    """Finds the leader, and opens a tunnel to it. Raises NoAnswerError.

    The commands make blocking calls, so the tunnel runs in its own thread and event loop.
    """
    opened: Future[Tunnel] = Future()
    closed: Future[None] = Future()
    # Other users of this machine could connect to a loopback port, but not to this socket.
    with tempfile.TemporaryDirectory(prefix="clustermesh-sync-") as folder:
        served = in_thread(
            lambda: asyncio.run(_serve(options, context, f"{folder}/debug", opened, closed))
        )
        either: list[Future[Any]] = [opened, served]
        wait(either, return_when=FIRST_COMPLETED)
        if served.done():
            served.result()
        try:
            yield opened.result()
        finally:
            closed.set_result(None)
            served.result()


async def _serve(
    options: ClientFlags,
    context: str | None,
    socket: str,
    opened: Future[Tunnel],
    closed: Future[None],
) -> None:
    path = users_kubeconfig(options.kubeconfig)
    credentials = kubeconfig_credentials(path, context, lambda t: print_aside(f"Warning: {t}"))
    usual_port = split_address(DEFAULT_DEBUG_ADDRESS).port
    try:
        async with asyncio.timeout(options.timeout or None) as limit, Client(credentials) as client:
            lease = options.lease_name, options.lease_namespace
            tunnel = Tunnel(await find_leader(client, *lease, usual_port), socket)
            limit.reschedule(None)
            await _accept(client, tunnel, opened, closed)
    except ApiError as error:
        final = isinstance(error, CredentialsError) or error.code in (401, 403)
        hint = ". Log in again, or check the kubeconfig's user." if error.code == 401 else ""
        raise NoAnswerError(f"{error}{hint}", final=final) from error
    except TimeoutError:
        message = f"found no leader within {options.timeout:g}s; see --timeout"
        raise NoAnswerError(message) from None


async def _accept(
    client: Client, tunnel: Tunnel, opened: Future[Tunnel], closed: Future[None]
) -> None:
    connections: list[asyncio.Task[None]] = []

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.append(group.create_task(_carry(client, tunnel, reader, writer)))

    async with asyncio.TaskGroup() as group:
        with closing(await asyncio.start_unix_server(accept, tunnel.socket)):
            opened.set_result(tunnel)
            await asyncio.wrap_future(closed)
        for connection in connections:
            connection.cancel()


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
                    "the daemon runs there, and its --debug-address."
                )
            else:
                tunnel.error = NoAnswerError(f"cannot forward a port to {leader}: {error}")
