"""A bounded stream of requests from a Pod, counted by the cluster that answers."""

import asyncio
import subprocess
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from lab.errors import LabError
from lab.host import tools
from lab.host.process import clean_environment, tethered
from lab.nodes.workloads import CLIENT, CLIENT_NAMESPACE
from lab.waiting import task_group, until

# client.py describes them.
Mode = Literal["http", "overlapping", "udp"]


class Reply(msgspec.Struct, frozen=True):
    """The outcome of one request. The lab's backends answer `<cluster> <Pod>`."""

    time: float
    body: str = ""
    error: str = ""

    @property
    def cluster(self) -> str:
        return self.body.strip().partition(" ")[0]

    @property
    def pod(self) -> str:
        return self.body.strip().partition(" ")[2]


class Stream:
    """The outcomes of the requests so far. Clear `replies` to start counting again."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.replies: list[Reply] = []
        self.ended = False

    @property
    def counts(self) -> Counter[str]:
        """How many requests each cluster has answered."""
        return Counter(reply.cluster for reply in self.replies if not reply.error)

    @property
    def pods(self) -> set[str]:
        return {reply.pod for reply in self.replies if not reply.error}

    @property
    def failures(self) -> list[Reply]:
        return [reply for reply in self.replies if reply.error]

    async def more(self, count: int, timeout: float = 60) -> list[Reply]:
        """Waits for the next `count` replies and returns them, or fewer if the stream ends."""
        start = len(self.replies)
        what = f"{count} requests to {self.target}"
        await until(lambda: self.ended or len(self.replies) >= start + count, what, timeout)
        return self.replies[start : start + count]


@asynccontextmanager
async def requests(
    kubectl_env: Mapping[str, str],
    host: str,
    port: int,
    *,
    count: int,
    period: float,
    mode: Mode = "http",
) -> AsyncIterator[Stream]:
    """Sends up to `count` requests, `period` seconds apart, from the Pod `client`."""
    script = Path(__file__).with_name("client.py").read_text()
    command = ["python", "-c", script, host, str(port), str(count), str(period), mode]
    target = ["exec", "--stdin", f"--namespace={CLIENT_NAMESPACE}", CLIENT]
    child = await asyncio.create_subprocess_exec(
        *tethered([await tools.program("kubectl"), *target, "--", *command]),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=clean_environment() | dict(kubectl_env),
    )
    assert child.stdin
    stream = Stream(f"{host}:{port}")
    try:
        async with task_group() as group:
            group.create_task(_collect(child, stream))
            await until(lambda: stream.replies, f"a request to {stream.target}")
            yield stream
            child.stdin.close()
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()


async def _collect(child: asyncio.subprocess.Process, stream: Stream) -> None:
    assert child.stdout
    assert child.stderr
    async for line in child.stdout:
        stream.replies.append(msgspec.json.decode(line, type=Reply))
    problem = (await child.stderr.read()).decode(errors="replace").strip()
    if await child.wait():
        raise LabError(f"the Pod {CLIENT_NAMESPACE}/{CLIENT} cannot send requests: {problem}")
    stream.ended = True
