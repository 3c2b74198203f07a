"""Serves /healthz, /readyz and /metrics."""

import asyncio
from typing import NamedTuple

from aiohttp import web
from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from daemon.cli.flags import split_address
from daemon.core import Core
from daemon.listen import listen


async def serve(core: Core) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        if request.method not in ("GET", "HEAD"):
            return web.Response(status=405, text="use GET\n", headers={"Allow": "GET, HEAD"})
        match request.path:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz":
                return _readiness(core)
            case "/metrics":
                headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
                return web.Response(body=await _scrape(), headers=headers)
        return web.Response(status=404, text="try /healthz, /readyz or /metrics\n")

    async def bind() -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(server, *split_address(address))

    address = core.options.http_address
    server = web.Server(answer, access_log=None)
    listener = await listen("--http-address", address, bind)
    try:
        await asyncio.Event().wait()
    finally:
        listener.close()
        server.pre_shutdown()
        await server.shutdown(timeout=0.2)


def _readiness(core: Core) -> web.Response:
    if core.parts.ready:
        return web.Response(text="ok\n")
    lines = ["not ready: the local cluster has not been listed"]
    lines += [
        f"{each.resource.plural}: {each.error}" for each in core.local.informers if each.error
    ]
    return web.Response(status=503, text="\n".join(lines) + "\n")


class _Only(NamedTuple):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


async def _scrape() -> bytes:
    """With 511 peers there are thousands of samples, so other work gets a turn between families."""
    chunks = []
    for family in REGISTRY.collect():
        chunks.append(generate_latest(_Only(family)))
        await asyncio.sleep(0)
    return b"".join(chunks)
