"""A Docker engine for the tests: the user's if it answers, else one in namespaces of its own."""

import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import docker
import pytest

from lab.host import tools
from lab.host.files import scratch_directory
from lab.host.process import Process

# The engine is PID 1 of its namespace, so its containers and mounts end when it does. The private
# /run hides any other engine's sockets from it. The relative cgroup keeps containers within the
# tests' own limits, each with a process's share of the CPU: in one group they starve under load.
_START = """
ip link set lo up
mount -t tmpfs tmpfs /run
exec dockerd --config-file=daemon.json --host="unix://$PWD/docker.sock" --data-root="$PWD/data" \
    --exec-opt=native.cgroupdriver=cgroupfs --cgroup-parent=.
"""
_UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]


class Engine(NamedTuple):
    """`enter` is put before a command that must reach the ports published on loopback."""

    client: docker.DockerClient
    enter: tuple = ()


@asynccontextmanager
async def find_or_start():
    """Within it, `docker` talks to that engine, and `docker compose` is the lab's pinned one."""
    client = _users_engine()
    if not client and (obstacle := _obstacle()):
        reason = f"no Docker engine answers, and none can be started: {obstacle}"
        if os.environ.get("CI") == "true" and shutil.which("dockerd"):
            pytest.fail(reason)
        pytest.skip(reason)
    with scratch_directory() as home, pytest.MonkeyPatch.context() as patch:
        plugins = home / "client" / "cli-plugins"
        plugins.mkdir(parents=True)
        (plugins / "docker-compose").symlink_to(await tools.program("docker-compose"))
        patch.setenv("DOCKER_CONFIG", str(plugins.parent))
        patch.delenv("DOCKER_CONTEXT", raising=False)
        if client:
            yield Engine(client)
            return
        patch.setenv("DOCKER_HOST", f"unix://{home}/docker.sock")
        # BuildKit would need the buildx plugin.
        patch.setenv("DOCKER_BUILDKIT", "0")
        (home / "daemon.json").write_text("{}")
        argv = [*_UNSHARE, f"--wd={home}", "sh", "-ec", _START]
        async with Process("dockerd", argv, home / "dockerd.log") as dockerd:
            client = await dockerd.until(_connect, "it answered")
            yield Engine(client, ("nsenter", f"--net=/proc/{dockerd.pid}/ns/net"))


def _users_engine():
    named = "DOCKER_HOST" in os.environ or Path("/var/run/docker.sock").exists()
    return _connect() if named and shutil.which("docker") else None


def _connect():
    try:
        return docker.from_env(version="auto", timeout=300)
    except docker.errors.DockerException:
        return None


def _obstacle():
    if sys.platform != "linux" or os.geteuid() != 0:
        return "that takes root on Linux"
    needed = ("docker", "dockerd", "ip", "iptables", "nsenter", "unshare")
    if missing := [name for name in needed if not shutil.which(name)]:
        return f"{', '.join(missing)} not found; .ci/install-docker installs Debian's engine"
    trial = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    return trial.returncode and f"namespaces are refused ({trial.stderr.strip()})"
