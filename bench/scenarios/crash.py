"""Measures how long nothing is written after the leader's process crashes."""

from pathlib import Path
from statistics import median
from uuid import uuid4

from bench import subjects
from bench.local import local_cluster
from bench.measure import Rows, launch, until_all_written, until_quiet
from bench.progress import say
from bench.remote import Load, remotes, rotation
from lab.waiting import together

_KILLS = 3
_TARGET_SECONDS = 5


async def crash(directory: Path) -> Rows:
    """Kills the leader and starts it again at once, as a kubelet does the first time."""
    async with (
        remotes(directory, Load()) as mesh,
        local_cluster(directory / "local", mesh.load.names) as local,
    ):
        leader, standby = subjects.daemon(local, mesh), subjects.daemon(local, mesh)
        standby.log = standby.log.with_stem("standby")
        for replica in (leader, standby):
            replica.env["POD_UID"] = str(uuid4())
        gaps, sources = [], rotation(mesh.sources)
        try:
            await until_all_written(local, mesh.sources, launch(leader))
            standby.start()
            await standby.wait_for_log("standing by")
            for _ in range(_KILLS):
                await together(*(until_quiet(each, longest=12) for each in (leader, standby)))
                source = next(sources)
                address, record = source.replace_backend()
                local.imported.expect(address)
                await leader.kill()
                leader.start()
                await source.put(record)
                gaps += await local.imported.latencies()
                say(f"the next write came after {gaps[-1]:.2f} s")
                if standby.logs("leading"):
                    raise leader.failure("the standby took over first")
        finally:
            await together(leader.kill(), standby.kill())
    title = "The leader's process crashes, at 5,000 slices: to the next write"
    verdict = "met" if median(gaps) <= _TARGET_SECONDS else "**missed**"
    return {title: f"{median(gaps):.1f} s (target {_TARGET_SECONDS} s: {verdict})"}
