"""How the server treats TCP clients, with a responder that echoes."""

import asyncio
from contextlib import asynccontextmanager, closing

import pytest

from daemon.features.dns.server import Server
from lab.host.ports import LOOPBACK, free_port
from lab.waiting import background, until


@asynccontextmanager
async def connected(respond, **options):
    port = free_port()
    server = Server(f"{LOOPBACK}:{port}", respond, **options)
    async with asyncio.timeout(30), background(server.run()):
        await server.listening.wait()
        reader, writer = await asyncio.open_connection(LOOPBACK, port)
        with closing(writer):
            await until(lambda: server.connections, "the connection")
            yield server, reader, writer


def framed(packet):
    return len(packet).to_bytes(2) + packet


@pytest.mark.parametrize("piece", [1, 3, 7, 1000])
async def test_queries_are_answered_in_order_however_they_are_cut(piece):
    stream = b"".join(framed(b"x" * size) for size in (1, 300, 2, 5))
    async with connected(lambda packet, _: packet) as (_, reader, writer):
        for start in range(0, len(stream), piece):
            writer.write(stream[start : start + piece])
            await asyncio.sleep(0)
        writer.write_eof()
        assert await reader.read() == stream


async def test_a_client_that_does_not_read_has_one_reply_buffered_and_loses_none():
    def respond(packet, _):
        return packet * 30_000

    packets = [number.to_bytes(2) for number in range(500)]
    async with connected(respond) as (server, reader, writer):
        (transport,) = server.connections
        writer.write(b"".join(map(framed, packets)))
        writer.write_eof()
        await until(transport.get_write_buffer_size, "the kernel's buffers to fill")
        for packet in packets:
            assert transport.get_write_buffer_size() <= 60_002
            assert await reader.readexactly(60_002) == framed(packet * 30_000)
        assert await reader.read() == b""


async def test_a_pipeline_lets_the_loop_turn_between_its_queries():
    turns = []

    def respond(packet, _):
        asyncio.get_running_loop().call_soon(turns.append, None)
        return bytes([len(turns)])

    async with connected(respond) as (_, reader, writer):
        writer.write(framed(b"x") * 10)
        assert await reader.readexactly(30) == b"".join(framed(bytes([n])) for n in range(10))


async def test_half_a_query_does_not_keep_a_connection_open():
    async with connected(lambda packet, _: packet, idle_seconds=0.3) as (server, reader, writer):
        writer.write(framed(b"query")[:-1])
        assert await reader.read() == b""
        assert not server.connections
