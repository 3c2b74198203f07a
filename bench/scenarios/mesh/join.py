"""Measures `clustermesh-sync join` on clusters with real nodes. It needs root."""

import time
from pathlib import Path

from bench.measure import Rows
from bench.progress import say
from lab.clusters import demo, multicluster
from lab.nodes.mesh import PROXY_MODES, bare_nodes
from lab.waiting import together

_TARGET_SECONDS = 90


async def join(directory: Path) -> Rows:
    """Times the join, a Pod's start and its export, until it has answered every cluster."""
    async with bare_nodes(directory, PROXY_MODES) as mesh:
        say("three bare clusters are up")
        started = time.monotonic()
        await mesh.join()
        joined = time.monotonic() - started
        await mesh.export(demo.NAMESPACE, demo.EXPORTED, {"west": 1})
        await together(
            *(mesh.wait_for_answers(name, multicluster.NAME, 80, ["west"]) for name in PROXY_MODES)
        )
        seconds = time.monotonic() - started
    verdict = "met" if seconds <= _TARGET_SECONDS else "**missed**"
    result = f"{seconds:.0f} s, {joined:.0f} s of it in `join`"
    title = "From three bare clusters to an answered request in each"
    return {title: f"{result} (target {_TARGET_SECONDS} s: {verdict})"}
