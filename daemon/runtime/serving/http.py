"""Serves /healthz, /readyz and /metrics."""

import asyncio
from collections.abc import Callable
from types import SimpleNamespace

from aiohttp import web
from prometheus_client import REGISTRY, disable_created_metrics, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from daemon.runtime.serving.address import split_address
from daemon.runtime.serving.listen import listen


async def serve(address: str, why_unready: Callable[[], list[str]]) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        if request.method not in ("GET", "HEAD"):
            return web.Response(status=405, text="use GET\n", headers={"Allow": "GET, HEAD"})
        match request.path:
            case "/readyz" if lines := why_unready():
                return web.Response(status=503, text="\n".join(lines) + "\n")
            case "/healthz" | "/readyz":
                return web.Response(text="ok\n")
            case "/metrics":
                headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
                return web.Response(body=await _scrape(), headers=headers)
        return web.Response(status=404, text="try /healthz, /readyz or /metrics\n")

    async def bind() -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(server, *split_address(address))

    disable_created_metrics()  # type: ignore[no-untyped-call]
    server = web.Server(answer, access_log=None)
    listener = await listen("--http-address", address, bind)
    try:
        await asyncio.Event().wait()
    finally:
        listener.close()
        server.pre_shutdown()
        await server.shutdown(timeout=0.2)


async def _scrape() -> bytes:
    """Renders the metrics. It yields between families, since a large mesh has many series."""
    chunks = []
    for family in REGISTRY.collect():
        chunks.append(generate_latest(SimpleNamespace(collect=[family].copy)))
        await asyncio.sleep(0)
    return b"".join(chunks)
