"""The real clients of the debug API, and set-ups that several tests share."""

import asyncio
import json
import shlex
import sys

from typer.testing import CliRunner

from daemon.cli import app
from lab.host.process import Process, clean_environment
from lab.host.tools import program
from tests.support.waits import eventually

SERVICE = "clustermesh_sync.debug.v1.DebugService"


async def cli(daemon, *args):
    """Runs a command in this process, which spares a second of imports. One at a time only."""
    address = [f"--debug-address={daemon.debug_address}"] if daemon else []
    arguments = [args[0], *address, *args[1:]]
    return await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)


async def data(daemon, *args):
    result = await cli(daemon, *args, "-o", "json")
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


async def until_verdict(daemon, service, reason, *flags):
    """Waits until `explain` names the reason, and gives its whole answer."""
    __tracebackhide__ = True

    async def probe():
        answer = await data(daemon, "explain", service, *flags)
        assert answer["verdict"]["reason"] == reason, answer
        return answer

    return await eventually(probe)


async def until_exit(daemon, status, *args):
    __tracebackhide__ = True

    async def probe():
        result = await cli(daemon, *args)
        assert result.exit_code == status, result.output
        return result

    return await eventually(probe)


def step(answer, topic):
    return next(each for each in answer["steps"] if each["topic"] == topic)


def table(text):
    """The words of each line."""
    return [line.split() for line in text.splitlines()]


async def run(*argv, cwd=None):
    process = await asyncio.create_subprocess_exec(
        *argv,
        cwd=cwd,
        env=clean_environment(),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def grpcurl(daemon, *args, request=None, flags=("-plaintext",)):
    body = ["-d", json.dumps(request)] if request else []
    return await run(await program("grpcurl"), *flags, *body, daemon.debug_address, *args)


async def call(daemon, method, **request):
    status, output = await grpcurl(daemon, f"{SERVICE}/{method}", request=request)
    assert status == 0, output
    return json.loads(output)


async def follow_fix(plane, fix):
    """Runs the kubectl lines of a fix as they are printed."""
    commands = [shlex.split(line) for line in fix.splitlines() if line.startswith("  kubectl")]
    assert commands, fix
    own = [f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.directory}/kubectl"]
    for command in commands:
        status, output = await run(await program("kubectl"), *own, *command[1:])
        assert status == 0, output


async def start_watch(scene, daemon, *flags, name="watch"):
    argv = [sys.executable, "-m", "daemon", "watch", f"--debug-address={daemon.debug_address}"]
    watch = await scene.follow(Process(name, [*argv, *flags], scene.directory / f"{name}.log"))
    await watch.until(lambda: "ready" in watch.output(), "it was following")
    return watch
