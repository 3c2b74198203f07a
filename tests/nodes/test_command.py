"""`clustermesh-lab --nodes`, used as its own output says, and what it leaves when it ends."""

import re
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from lab.errors import LabError
from lab.host import tools
from lab.host.process import Process, output_of
from lab.nodes import cgroups, images
from lab.nodes.machine import fetch_programs
from tests.support.clients import run
from tests.support.waits import eventually

pytestmark = [
    pytest.mark.xdist_group("nodes"),
    pytest.mark.timeout(900),
    pytest.mark.usefixtures("nodes_supported"),
]

ONE_CLUSTER = """
import asyncio, pathlib, sys
from lab.nodes.mesh import bare_nodes

async def main():
    async with bare_nodes(pathlib.Path(sys.argv[1]), {"east": "iptables"}):
        print("running", flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""
MACHINE_SETTINGS = ("vm/overcommit_memory", "kernel/panic", "net/ipv4/ip_forward")


def machine_state():
    return {
        "mounts": Path("/proc/self/mounts").read_text(),
        "interfaces": sorted(psutil.net_if_addrs()),
        **{name: Path("/proc/sys", name).read_text() for name in MACHINE_SETTINGS},
    }


def footprint(lab):
    """A running lab's processes, its Pods' among them, and its cgroups."""
    processes = psutil.Process(lab.pid).children(recursive=True)
    names, groups = set(), set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            names.add(process.name())
            if "lab.nodes.cgroups" in process.cmdline():
                groups |= {Path(word) for word in process.cmdline() if cgroups.PREFIX in word}
    assert {"kubelet", "containerd-shim", "python"} <= {name[:15] for name in names}
    assert groups
    assert all(group.exists() for group in groups)
    return processes, groups


def leftovers(processes, groups):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [*filter(alive, processes), *filter(Path.exists, groups)]


def counts(text):
    return {name: int(count) for name, count in re.findall(r"^(\w+) +(\d+)$", text, re.MULTILINE)}


async def test_the_suggested_commands_work_and_ctrl_c_leaves_nothing(tmp_path):
    before, home = machine_state(), tmp_path / "a lab"
    command = [sys.executable, "-m", "lab", "--directory", str(home)]
    async with Process("the lab", [*command, "--nodes"], tmp_path / "lab.log") as lab:
        await lab.until(lambda: "Ctrl-C" in lab.output(), "it was up", timeout=600)
        lines = re.findall(
            r"^  ((?:sudo )?\S*clustermesh-(?:lab|sync) .*)", lab.output(), re.MULTILINE
        )
        said = [await output_of(*shlex.split(line.removeprefix("sudo "))) for line in lines]
        imports, _, _, _, peers, pods, explained, drained, *_, own_pod = said
        answers = [text for line, text in zip(lines, said, strict=True) if " request " in line]
        cart, web, db, without_west, local_first, without_east = answers

        assert re.search(r"cart +ClusterSetIP +\W+198\.1[89]\.", imports)
        assert counts(cart).keys() == {"west", "north"}
        assert counts(web).keys() == counts(db).keys() == {"east", "west", "north"}
        assert sum(counts(web).values()) == 100
        assert re.search(r"clustermesh-sync-exporter\S+ +2/2 +Running", pods)
        assert re.search(r"^west +\d+ +10\.0\.2\.1:2379 +True +ready", peers, re.MULTILINE)
        assert "from west" in explained
        assert "west is drained" in drained
        assert {"east", "north"} <= counts(without_west).keys()
        assert max(counts(local_first), key=counts(local_first).get) == "east"
        assert counts(without_east).keys() == {"west", "north"}
        assert re.fullmatch(r"(west|north) web-\S+\n", own_pod)

        assert "north has followed" in await output_of(*command, "scale", "west", "web", "1")
        with pytest.raises(LabError, match=r"failed: 10\.\d\.0\.\d+: .*refused"):
            await output_of(*command, "request", "west", "shop/db:81")
        with pytest.raises(LabError, match="east has no Service shop/cart"):
            await output_of(*command, "request", "east", "cart")
        with pytest.raises(LabError, match="east has no ServiceImport shop/web"):
            await output_of(*command, "request", "east", "web.shop.svc.clusterset.local")

        shell = images.busybox_files((await fetch_programs()).path("busybox"))
        await output_of(*command, "load", images.write_image(tmp_path / "own.tar", "own:1", shell))
        kubectl = [await tools.program("kubectl"), f"--kubeconfig={home / 'kubeconfig'}"]
        kubectl += [f"--cache-dir={tmp_path}", "--context=north"]
        await output_of(*kubectl, "run", "own", "--image=own:1", "--", "sleep", "600")
        await output_of(*kubectl, "wait", "--for=condition=Ready", "--timeout=120s", "pod/own")
        assert "10.3.0." in await output_of(*kubectl, "exec", "own", "--", "ip", "address")

        async def answering_north():
            ran = await run(*command, "request", "north", "db", "--count=20")
            return ran.status, set(counts(ran.out))

        await output_of(*command, "cut", "west", "--pods")
        assert re.search(r"^west +up +cut off", await output_of(*command, "info"), re.MULTILINE)
        await eventually(answering_north, (0, {"east", "north"}))
        assert "west's Pods can be reached again" in await output_of(*command, "heal")

        made = footprint(lab)
        lab.send(signal.SIGINT)
        assert await lab.wait(120) == 0
    assert leftovers(*made) == []
    assert machine_state() == before
    assert "Traceback" not in lab.output()


async def test_a_node_has_no_route_out_and_a_kill_leaves_nothing(tmp_path):
    before = machine_state()
    argv = [sys.executable, "-c", ONE_CLUSTER, tmp_path]
    async with Process("the lab", argv, tmp_path / "lab.log") as lab:
        await lab.until(lambda: "running" in lab.output(), "it was up", timeout=600)
        processes, groups = footprint(lab)
        (kubelet,) = (p for p in processes if p.is_running() and p.name() == "kubelet")
        routes = Path(f"/proc/{kubelet.pid}/net/route").read_text().splitlines()[1:]
        # Each destination is in 10.0.0.0/8 or 198.18.0.0/15, printed with its first byte last.
        assert {route.split()[1][-2:] for route in routes} == {"0A", "C6"}
        lab.send(signal.SIGKILL)
    await eventually(lambda: leftovers(processes, groups), [])
    assert machine_state() == before
