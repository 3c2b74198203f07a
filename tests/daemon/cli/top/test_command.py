"""`top` as a process, with a real daemon: on a terminal, in a pipe, and as JSON."""

import json
import re
import signal
import subprocess
import sys
import termios

import pytest

from bench.terminal import on_terminal
from lab.host.ports import LOOPBACK, free_port
from lab.servers.daemons import PROGRAM
from tests.support.debug_api import cli, data, table, until_exit
from tests.support.scene import Scene
from tests.support.waits import eventually

LEAVE_THE_SCREEN = b"\x1b[?1049l"


@pytest.fixture(scope="module")
async def mesh(control_plane, tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("top")) as scene:
        scene.east = await scene.peer("east", relay=True)
        scene.shop = await scene.namespace(control_plane)
        await scene.east.put(scene.shop.name, "db", ["10.1.0.1"])
        await scene.shop.service("db")
        scene.leader = await scene.daemon(kubeconfig=control_plane.kubeconfig)
        await scene.shop.wait_for("db", ["10.1.0.1"])
        yield scene


async def test_one_frame_has_the_exit_status_of_status(mesh):
    piped = await until_exit(mesh.leader, 0, "top")
    assert piped.stdout.startswith(" OK  1 of 1 daemon answering")
    assert [f"{mesh.shop.name}/db", "1"] in table(piped.stdout)
    assert "\x1b" not in piped.stdout
    answer = await data(mesh.leader, "top")
    assert answer["healthy"]
    assert answer["contexts"][0]["status"]["clusters"][0]["name"] == "east"
    assert "db" in [each["name"] for each in answer["services"]]

    await mesh.east.relay.cut()
    try:
        assert "FAIL east " in (await until_exit(mesh.leader, 1, "top", "--once")).stdout
    finally:
        await mesh.east.relay.heal()
    await until_exit(mesh.leader, 0, "top")


async def test_one_frame_says_that_a_daemon_is_down():
    result = await cli(None, "top", f"--debug-address={LOOPBACK}:{free_port()}")
    assert result.exit_code == 2
    assert "DaemonDown" in result.stdout


async def test_on_a_terminal_it_shows_a_change_explains_it_and_restores_the_terminal(mesh):
    argv = [*PROGRAM, "top", f"--debug-address={mesh.leader.debug_address}"]
    async with on_terminal(argv, {"NO_COLOR": "1"}) as terminal:
        await terminal.until_drawn("Nothing is wrong.")
        await mesh.east.put(mesh.shop.name, "db", [])
        await terminal.until_drawn(f"{mesh.shop.name}/db has 0 ready")
        assert not re.search(rb"\x1b\[([0-9]+;)*[349][0-8][;m]", terminal.output)
        await terminal.press(f"4/{mesh.shop.name}\r\r", "NoBackends:")
        await mesh.east.put(mesh.shop.name, "db", ["10.1.0.1"])
        await terminal.until_drawn("Synced:")

        terminal.process.send_signal(signal.SIGTERM)
        await eventually(terminal.process.poll, 0)
        await eventually(lambda: LEAVE_THE_SCREEN in terminal.output)
        assert termios.tcgetattr(terminal.keyboard)[3] & termios.ECHO


async def test_a_login_plugin_does_not_get_the_terminal(tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable"}
    plugin |= {"command": "sh", "args": ["-c", "[ -t 0 ] || [ -t 2 ] || echo Log-in >&2; exit 1"]}
    kubeconfig = {
        "clusters": [{"name": "a", "cluster": {"server": f"https://{LOOPBACK}:{free_port()}"}}],
        "users": [{"name": "a", "user": {"exec": plugin}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    argv = [*PROGRAM, "top", f"--kubeconfig={tmp_path}/config", "--all-contexts"]
    async with on_terminal(argv) as terminal:
        await terminal.until_drawn("Log-in")
        await terminal.press("\x03", "")
        await eventually(terminal.process.poll, 0)


def test_no_other_command_imports_textual():
    code = "import sys, daemon.cli, daemon.app, daemon.cli.top.command; print(*sys.modules)"
    assert "textual" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
