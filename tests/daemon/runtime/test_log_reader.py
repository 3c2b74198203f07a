"""`run` and `export` with a stderr that fails or stalls."""

import io
import json
import os
import resource

import pytest

from lab.servers.daemons import Daemon, Exporter
from lab.servers.peer_files import peer_file
from tests.support.exporting import Source
from tests.support.waits import eventually

LOST = "clustermesh_sync_log_lines_lost_total"
REPORT = "log lines were lost"


class Pipe:
    """A named pipe, whose reader can leave and come back."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path = path
        self._text = b""
        self.open()

    def open(self):
        self._file = io.FileIO(os.open(self.path, os.O_RDWR | os.O_NONBLOCK), "r+")

    def close(self):
        self._file.close()

    def fill(self):
        while self._file.write(b"\n" * 4096):
            pass

    def logs(self, event):
        self._text += self._file.read() or b""
        lines = map(json.loads, filter(None, self._text.split(b"\n")[:-1]))
        return [line for line in lines if event in line["event"]]


@pytest.fixture
def pipe(tmp_path):
    pipe = Pipe(tmp_path / "stderr")
    yield pipe
    pipe.close()


def redirected(process, redirection):
    process.argv = ["sh", "-c", f'exec "$@" {redirection}', "sh", *process.argv]
    return process


@pytest.fixture
async def start(scene, control_plane, namespace):
    """Gives a daemon with that redirection, and a function that proves that it still syncs."""
    east = await scene.peer("east")
    await namespace.service("db")
    addresses = []

    async def syncs():
        addresses.append(f"10.1.0.{len(addresses) + 1}")
        await east.put(namespace.name, "db", addresses)
        await namespace.wait_for("db", addresses, timeout=30)

    async def start(redirection):
        daemon = Daemon(
            scene.directory / "daemon.log",
            config=scene.config.path,
            kubeconfig=control_plane.kubeconfig,
            flags=["--no-leader-election", "--log-level=debug"],
        )
        await scene.follow(redirected(daemon, redirection))
        await daemon.wait_until_ready(timeout=30)
        await syncs()
        return daemon, syncs

    return start


async def test_lines_lost_while_the_reader_is_gone_are_counted_and_reported(start, pipe):
    daemon, syncs = await start(f"2>{pipe.path}")
    pipe.close()
    await syncs()
    await eventually(lambda: daemon.metric(LOST), timeout=30)
    await syncs()

    async def unreported():
        return await daemon.metric(LOST) - sum(line["lines"] for line in pipe.logs(REPORT))

    pipe.open()
    await eventually(unreported, 0)
    assert await daemon.stop() == 0
    assert pipe.logs("stopping")


async def test_a_reader_that_does_not_read_holds_up_neither_syncing_nor_the_exit(start, pipe):
    pipe.fill()
    daemon, _ = await start(f"2>{pipe.path}")
    assert await daemon.metric(LOST) == 0
    await eventually(lambda: pipe.logs("starting"))

    pipe.fill()
    assert await daemon.stop() == 0


async def test_a_disk_that_fills_within_a_line_spoils_no_later_line(start):
    daemon, syncs = await start("")
    room = daemon.log.stat().st_size + 10
    limits = resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (room, limits[1]))
    await syncs()
    await eventually(lambda: daemon.metric(LOST), timeout=30)

    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, limits)
    await syncs()
    await daemon.wait_for_log(REPORT, level="warning")
    assert sum(not line.endswith("}") for line in daemon.output().split("\n")[:-1]) <= 1


async def test_it_syncs_with_every_standard_stream_closed(start):
    daemon, _ = await start("<&- >&- 2>&-")
    assert await daemon.metric(LOST) > 0
    assert await daemon.stop() == 0


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-", "2>{pipe}"])
async def test_the_exporter_publishes_and_ends_cleanly(scene, control_plane, pipe, redirection):
    pipe.fill()
    source = await Source.start(scene, control_plane)
    await source.service("web", ["10.1.0.1"])
    config = scene.directory / "etcd.yaml"
    config.write_text(peer_file(source.etcd.endpoints, source.etcd.identity("admin")))
    exporter = Exporter(
        scene.directory / "exporter.log",
        cluster="east",
        cluster_id=7,
        kubeconfig=control_plane.kubeconfig,
        etcd_config=config,
    )
    await scene.follow(redirected(exporter, redirection.format(pipe=pipe.path)))
    await eventually(lambda: source.backends("web"), ["10.1.0.1"], timeout=30)
    assert await exporter.stop() == 0
