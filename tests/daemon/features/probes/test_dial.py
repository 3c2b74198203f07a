"""Real handshakes, on loopback only."""

import asyncio
import errno
import os
import socket
import time
from contextlib import ExitStack

import pytest

from daemon.features.probes import dial
from daemon.features.probes.verdict import Round
from daemon.runtime.serving import answer
from lab.host.ports import free_port
from lab.waiting import background
from tests.support.waits import eventually

ANSWERS, CLOSED, SILENT = "127.0.0.1", "127.0.0.2", "127.0.0.3"


@pytest.fixture
async def port(monkeypatch):
    """A port that has our server at ANSWERS, nothing at CLOSED, and drops each SYN at SILENT."""
    monkeypatch.setattr(dial, "WAITS", (0.05, 0.05, 0.05))
    port = free_port()

    async def listening():
        return (await dial.probe([ANSWERS], [], port)).accepted

    with ExitStack() as stack:
        # With its queue full, Linux drops further connections.
        stack.enter_context(socket.create_server((SILENT, port), backlog=0))
        stack.enter_context(socket.create_connection((SILENT, port)))
        async with background(answer.serve(f"{ANSWERS}:{port}")):
            await eventually(listening)
            yield port


def answered(result):
    return list(result.accepted), list(result.reset)


async def test_the_other_addresses_are_dialled_only_after_a_failure(port):
    every = [SILENT, CLOSED, ANSWERS]
    assert answered(await dial.probe([ANSWERS], every, port)) == ([ANSWERS], [])
    assert answered(await dial.probe([CLOSED], every, port)) == ([], [CLOSED])
    assert answered(await dial.probe([SILENT], every, port)) == ([ANSWERS], [CLOSED])


async def test_a_silent_round_leaves_no_socket_open(port):
    assert await dial.probe([SILENT], [SILENT], port) == Round()
    opened = len(os.listdir("/proc/self/fd"))
    assert await dial.probe([SILENT], [SILENT], port) == Round()
    assert len(os.listdir("/proc/self/fd")) <= opened


async def test_an_answer_counts_though_this_process_stalls_past_every_timeout(port):
    probing = asyncio.ensure_future(dial.probe([ANSWERS], [], port))
    asyncio.get_running_loop().call_soon(time.sleep, 2 * sum(dial.WAITS))
    assert answered(await probing) == ([ANSWERS], [])


async def test_a_probe_that_cannot_be_sent_is_not_silence(port, monkeypatch):
    def too_many_files(*_):
        raise OSError("Too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(dial.socket, "socket", too_many_files)
        assert await dial.probe([SILENT], [SILENT], port) is None


async def test_an_ip_family_that_this_pod_lacks_is_silence_and_so_gets_a_verdict(port, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")

    class WithoutSourceAddress(socket.socket):
        def connect_ex(self, _):
            return errno.EADDRNOTAVAIL

    for lacking in unsupported, WithoutSourceAddress:
        with monkeypatch.context() as patch:
            patch.setattr(dial.socket, "socket", lacking)
            assert await dial.probe([SILENT], [SILENT], port) == Round()


async def test_a_second_server_waits_for_the_port_and_harms_nothing(port):
    second = asyncio.ensure_future(answer.serve(f"{ANSWERS}:{port}"))
    assert (await dial.probe([SILENT], [ANSWERS], port)).accepted
    assert not second.done()
    second.cancel()


async def test_the_server_closes_every_connection_of_a_burst(port):
    streams = [await asyncio.open_connection(ANSWERS, port) for _ in range(50)]
    for reader, writer in streams:
        assert await reader.read() == b""
        writer.close()
