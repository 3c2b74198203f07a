import asyncio
import time

import pytest

from tests.support.waits import eventually


@pytest.fixture
def heard():
    return []


@pytest.fixture
async def relay(start_relay, heard):
    async def echo(reader, writer):
        try:
            while (line := await reader.readline()) not in (b"", b"close\n"):
                heard.append(line)
                writer.write(line)
        except ConnectionError:
            pass
        writer.close()

    server = await asyncio.start_server(echo, "127.0.0.1", 0)
    yield await start_relay(server.sockets[0].getsockname()[1])
    server.close()


@pytest.fixture
def connect(relay, scene):
    async def connect():
        reader, writer = await asyncio.open_connection("127.0.0.1", relay.port)
        scene.callback(writer.close)

        async def say(line, timeout=30):
            writer.write(line)
            return await asyncio.wait_for(reader.readline(), timeout)

        assert await say(b"hello\n") == b"hello\n"
        return say

    return connect


async def test_a_cut_resets_and_refuses_until_it_is_healed(relay, connect):
    say = await connect()
    await relay.cut()
    with pytest.raises(ConnectionResetError):
        await say(b"")
    with pytest.raises(ConnectionRefusedError):
        await connect()
    await relay.heal()
    await connect()
    assert (relay.open_connections, relay.total_connections) == (1, 2)


async def test_silence_can_spare_new_connections(relay, connect, heard):
    say = await connect()
    await relay.silence(new=False)
    with pytest.raises(TimeoutError):
        await say(b"lost\n", timeout=0.2)
    await connect()
    assert b"lost\n" not in heard
    await relay.heal()
    with pytest.raises(ConnectionResetError):
        await say(b"")


async def test_silence_hides_answers_and_the_close_of_the_server(relay, connect, heard):
    say = await connect()
    await relay.silence(requests=False)
    with pytest.raises(TimeoutError):
        await say(b"unanswered\nclose\n", timeout=0.2)
    await eventually(lambda: b"unanswered\n" in heard)
    assert relay.open_connections == 1


async def test_delayed_answers_arrive_before_the_close(relay, connect):
    say = await connect()
    await relay.delay(0.2)
    start = time.monotonic()
    assert await say(b"late\nclose\n") == b"late\n"
    assert time.monotonic() - start >= 0.2
    assert await say(b"") == b""
    await eventually(lambda: relay.open_connections, 0)
