"""Carries one TCP connection to a port of a Pod, through the apiserver."""

import asyncio
from contextlib import suppress

import aiohttp

from kube.api.client import Client, path_of
from kube.errors import ApiError
from kube.types import PODS, Pod

# Each message starts with the number of its channel, and each channel with the port, in two bytes.
_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = b"\0", b"\1"
_CHUNK = 64 * 1024


async def forward(
    client: Client, pod: Pod, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Relays a local connection to the Pod's port until either end closes. Raises ApiError."""
    path = f"{path_of(PODS, pod.metadata.namespace, pod.metadata.name)}/portforward?ports={port}"
    async with client.websocket(path, _PROTOCOL) as socket, asyncio.TaskGroup() as group:
        sending = group.create_task(_send(reader, socket))
        error = await _receive(socket, writer)
        sending.cancel()
    if error:
        raise ApiError(error, 502)


async def _send(reader: asyncio.StreamReader, socket: aiohttp.ClientWebSocketResponse) -> None:
    with suppress(ConnectionError):
        while chunk := await reader.read(_CHUNK):
            await socket.send_bytes(_DATA + chunk)
    await socket.close()


async def _receive(socket: aiohttp.ClientWebSocketResponse, writer: asyncio.StreamWriter) -> str:
    """Copies the Pod's data to `writer`. Returns the kubelet's error message, or "" if none."""
    opened = set()
    with suppress(ConnectionError):
        async for message in socket:
            if message.type is not aiohttp.WSMsgType.BINARY:
                break
            channel, payload = message.data[:1], message.data[1:]
            if channel not in opened:
                opened.add(channel)
                payload = payload[2:]
            if channel == _DATA:
                writer.write(payload)
                await writer.drain()
            elif channel == _ERROR and payload:
                return str(payload, errors="replace")
    return ""
