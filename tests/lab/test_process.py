import signal
import sys

import psutil
import pytest

from lab.errors import LabError
from lab.host.ports import free_port
from lab.host.process import Process
from tests.support.waits import eventually

PARENT = """
import pathlib, sys, time
from lab.host.process import Process
child = Process("child", ["sleep", "600"], pathlib.Path(sys.argv[1]))
child.start()
print(child.pid, flush=True)
time.sleep(600)
"""


def python(tmp_path, code, *arguments, name="python"):
    return Process(name, [sys.executable, "-c", code, *arguments], tmp_path / f"{name}.log")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_frozen_child_dies_with_a_killed_parent(tmp_path):
    async with python(tmp_path, PARENT, tmp_path / "child.log") as parent:
        child = psutil.Process(int(await parent.until(parent.output, "it printed")))
        await eventually(child.name, "sleep")
        child.suspend()
    await eventually(lambda: is_gone(child))


async def test_stop_ends_a_frozen_process_and_a_restart_shows_only_new_output(tmp_path):
    async with Process("sh", ["sh", "-c", "echo $$; exec sleep 600"], tmp_path / "log") as process:
        first = await process.until(process.output, "it printed")
        process.freeze()
        assert await process.stop() == -signal.SIGTERM
        process.start()
        await eventually(process.output, f"{process.pid}\n")
        assert process.log.read_text() == first + process.output()


async def test_a_process_that_ignores_sigterm_is_killed(tmp_path):
    script = "trap '' TERM; echo armed; exec sleep 600"
    async with Process("sh", ["sh", "-c", script], tmp_path / "log") as process:
        await process.until(process.output, "it printed")
        assert await process.stop(grace=0.1) == -signal.SIGKILL


async def test_an_early_end_is_reported_with_the_end_of_the_log(tmp_path):
    async with python(tmp_path, "raise SystemExit('no such luck')") as process:
        with pytest.raises(LabError, match=r"(?s)status 1 before it was ready.*no such luck"):
            await process.until(lambda: False, "it was ready")


async def test_ambient_settings_do_not_reach_a_child(tmp_path, monkeypatch):
    for name in ("KUBECONFIG", "ETCD_NAME", "CLUSTERMESH_SYNC_DRY_RUN", "https_proxy"):
        monkeypatch.setenv(name, "ambient-value")
    async with Process("env", ["env"], tmp_path / "log", {"MINE": "kept"}) as process:
        await process.wait()
    assert "MINE=kept" in process.output()
    assert "ambient-value" not in process.output()


async def test_two_processes_never_get_the_same_port(tmp_path):
    mine = [free_port() for _ in range(100)]
    code = "from lab.host.ports import free_port; print(*(free_port() for _ in range(4000)))"
    async with python(tmp_path, code) as other:
        assert await other.wait() == 0
    ports = mine + [int(port) for port in other.output().split()]
    assert len(set(ports)) == 4100
