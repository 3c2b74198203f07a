"""What the tests of `cleanup` and of its --hand-back share."""

import asyncio
import os
import pty
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from lab.host.process import clean_environment
from lab.servers.daemons import PROGRAM
from tests.support.clients import Ran

LEASES = ("coordination.k8s.io/v1", "Lease")
# The daemon has this many seconds to undo the command's work, even on a busy machine.
LONGER_THAN_A_STALL = 5


def lease(namespace, age, holder="pod-1"):
    renewed = (datetime.now(UTC) - timedelta(seconds=age)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return {
        "apiVersion": LEASES[0],
        "kind": "Lease",
        "metadata": {"namespace": namespace.name, "name": "clustermesh-sync"},
        "spec": {"holderIdentity": holder, "leaseDurationSeconds": 60, "renewTime": renewed},
    }


@asynccontextmanager
async def prompted(control_plane, *flags):
    """Runs the real command up to its question, and gives a function that answers it."""
    keyboard, terminal = pty.openpty()
    pipe = asyncio.subprocess.PIPE
    argv = [*PROGRAM, "cleanup", f"--kubeconfig={control_plane.kubeconfig}", *flags]
    process = await asyncio.create_subprocess_exec(
        *argv, stdin=terminal, stdout=pipe, stderr=pipe, env=clean_environment()
    )

    async def answer(text):
        os.write(keyboard, text)
        out, err = await process.communicate()
        return Ran(process.returncode, out.decode(), err.decode())

    try:
        asked = await process.stderr.readuntil(b"[y/N]")
        assert control_plane.server in asked.decode().splitlines()[-1]
        yield answer
    finally:
        os.close(keyboard)
        os.close(terminal)
        await process.wait()
