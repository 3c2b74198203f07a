"""The `clustermesh-lab` command, used as its own output tells a newcomer to."""

import os
import pty
import re
import select
import shlex
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from lab.host import tools
from lab.host.ports import free_port
from lab.host.process import Process
from tests.support.waits import eventually

LAB = [sys.executable, "-m", "lab"]
pytestmark = pytest.mark.servers


def run(*argv, **env):
    return subprocess.run(argv, capture_output=True, text=True, env=os.environ | env, timeout=240)


def processes_of(directory):
    """Each of a lab's children has a path in its directory on its command line."""
    return [
        process.info["cmdline"]
        for process in psutil.process_iter(["cmdline"])
        if f"{directory}/" in " ".join(process.info["cmdline"] or ())
    ]


def through(proxy):
    return {"HTTPS_PROXY": proxy, "https_proxy": proxy, "NO_PROXY": "", "no_proxy": ""}


def addresses(text):
    return set(re.findall(r"\b10\.\d+\.\d+\.\d+", text))


def test_once_shows_slices_and_remote_addresses_in_dns_then_exits(tmp_path):
    result = run(*LAB, "--once", CLUSTERMESH_LAB_DIRECTORY=str(tmp_path))

    assert result.returncode == 0, result.stderr
    pairs = re.findall(r"^(\w+) +shop/(\w+) +(\w+) +\S+ +10\.", result.stdout, re.MULTILINE)
    assert len(set(pairs)) == len(pairs) == 3 * 2 * 2
    assert re.search(r"east +shop/db +west +db\S+ +10.2.0.10 \(west-a\)", result.stdout)
    assert re.search(r"10.3.1.10 +from north", result.stdout)
    assert not processes_of(tmp_path)


async def test_the_suggested_commands_work_and_ctrl_c_ends_everything(tmp_path):
    # Longer than the path of a Unix socket may be, and in need of quoting.
    home = tmp_path / ("a long name" * 10)
    command = [*LAB, "--directory", str(home)]
    async with Process("the lab", command, tmp_path / "lab.log") as lab:
        await lab.until(lambda: "Ctrl-C" in lab.output(), "it was up", timeout=240)
        said = {}
        for line in re.findall(r"^  (\S*clustermesh-.*)", lab.output(), re.MULTILINE):
            result = run(*shlex.split(line))
            assert result.returncode == 0, f"{line}\n{result.stdout}{result.stderr}"
            said[line.rpartition("'")[2].strip()] = result.stdout

        (address,) = addresses(said["kubectl east get serviceimports -n shop"])
        assert address.startswith("10.112.")
        for cluster in ("east", "north"):
            assert addresses(said[f"dns {cluster} cart.shop.svc.clusterset.local"]) == {address}
        assert "10.3.0.110" in said["kubectl east get endpointslices -n shop"]
        assert "east has followed" in said["scale west db 4"]
        four = {"10.2.0.10", "10.2.1.10", "10.2.0.11", "10.2.1.11"}
        assert four < addresses(said["dns east db.shop"])
        assert "east cannot follow while west is cut off" in said["scale west db 1"]
        assert four < addresses(said["slices east"])
        await eventually(
            lambda: four & addresses(run(*command, "slices", "east").stdout), {"10.2.0.10"}
        )
        assert addresses(run(*command, "dns", "east", "db-north-1.db.shop").stdout) == {"10.3.1.10"}
        statuses = [*command, "kubectl", "east", "get", "servicesyncstatuses", "-n", "shop"]
        await eventually(lambda: "db" in run(*statuses).stdout)
        assert "start it with --nodes" in run(*command, "request", "east", "web").stderr
        assert "start it with --nodes" in run(*command, "cut", "west", "--pods").stderr
        assert "already running" in run(*command).stderr

        assert len(processes_of(home)) == 3 * 8
        lab.send(signal.SIGINT)
        assert await lab.wait() == 0
    assert not processes_of(home)
    assert "Traceback" not in lab.output()


@pytest.mark.parametrize("how", ["sigterm", "closed terminal"])
async def test_a_lab_ended_while_it_starts_leaves_no_process(tmp_path, how):
    terminal, line = pty.openpty()
    home = tmp_path / "lab"
    # The shell leads its session, so the terminal that it opens becomes the controlling one.
    script = f"exec {shlex.join([*LAB, '--directory', str(home)])} <>{os.ttyname(line)} >&0"
    with open(terminal, "rb") as window, open(line, "rb"):  # noqa: ASYNC230
        async with Process("the lab", ["sh", "-c", script], tmp_path / "lab.log") as lab:
            await lab.until(lambda: len(processes_of(home)) >= 4, "it started servers")
            if how == "sigterm":
                lab.send(signal.SIGTERM)
            else:
                window.close()
            assert await lab.wait() == 0
    assert not processes_of(home)
    assert "Traceback" not in lab.output()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cut", "west"], "no lab answers in"),
        (["cut", "south"], "'south' is not one of 'east', 'west', 'north'"),
        (["scale", "west", "db", "-1"], "0 to 200 Pods, not -1"),
        (["--once"], "holds files that are not a lab's"),
    ],
)
def test_a_mistake_is_named_and_costs_no_file(tmp_path, arguments, message):
    (tmp_path / "east").mkdir()
    result = run(*LAB, "--directory", str(tmp_path), *arguments)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "east"]


def test_nodes_without_root_is_refused_before_anything_is_made(tmp_path):
    code = "import os; os.geteuid = lambda: 1000; from lab.cli import main; main()"
    result = run(sys.executable, "-c", code, "--nodes", "--directory", str(tmp_path / "lab"))
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "needs root" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named_with_its_fix():
    code = "import sys; sys.modules['rattler'] = None; from lab.cli import main; main()"
    result = run(sys.executable, "-c", code)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "pip install '.[lab]'" in result.stderr


def test_a_fetch_without_a_network_names_the_cause(tmp_path):
    offline = through(f"http://127.0.0.1:{free_port()}")
    cache = {tools.CACHE_VARIABLE: str(tmp_path)}
    result = run(sys.executable, "-m", "lab.tools", "etcd", **offline, **cache)
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot fetch etcd 3.4.16" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.glob("*/.complete"))


async def test_ctrl_c_during_a_fetch_ends_it_quietly(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as stalled_proxy:
        proxy = f"http://127.0.0.1:{stalled_proxy.getsockname()[1]}"
        env = through(proxy) | {tools.CACHE_VARIABLE: str(tmp_path / "cache")}
        command = [*LAB, "--directory", str(tmp_path / "lab")]
        async with Process("the lab", command, tmp_path / "lab.log", env) as lab:
            await lab.until(lambda: select.select([stalled_proxy], [], [], 0)[0], "it dialled")
            lab.send(signal.SIGINT)
            assert await lab.wait() == 0
    assert [line.split()[0] for line in lab.output().splitlines()] == ["Fetching"]
    assert not processes_of(tmp_path)
    assert not list(tmp_path.glob("cache/*/.complete"))
