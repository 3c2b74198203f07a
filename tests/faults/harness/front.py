"""A relay that ends TLS in front of the real apiserver, so it can count and harm single requests.

It shows its daemon one namespace, which lets many daemons share an apiserver. Every answer is the
apiserver's own, given to the daemon's own token.
"""

import asyncio
import re
import ssl
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from lab.host.ports import LOOPBACK, free_port

_NAMESPACED = re.compile(r"(/api/v1|/apis/[^/]+/[^/]+)/(services|endpointslices|\w+statuses)")
_PASSED_ON = ("Authorization", "Content-Type", "Accept", "User-Agent", "Retry-After")


@dataclass
class Exchange:
    time: float
    method: str
    path: str
    token: str
    body: bytes
    status: int = 0  # until it is answered
    port: int = 0  # the client's, which tells its connections apart


@asynccontextmanager
async def https_server(handler, port, identity):
    """Gives its TLS context, into which another certificate can be loaded."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.cert, identity.key)
    server = web.Server(handler, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=context).start()
        yield context
    finally:
        await runner.cleanup()


class Front:
    def __init__(self, plane, namespace):
        self.port = free_port()
        self.exchanges = []
        self.watch_lag = 0
        self.lagging = ""  # the resource whose watches lag; empty is all
        self.lose_next_create_answer = False
        self.age_next_watch = False
        self.before_relaying = None  # awaited with each Exchange
        self._plane = plane
        self._namespace = namespace
        self._watches = set()

    @asynccontextmanager
    async def serving(self):
        authority = self._plane.authority
        trust = ssl.create_default_context(cafile=authority.ca)
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=trust, limit=0),
                timeout=aiohttp.ClientTimeout(),
            ) as self._session,
            https_server(self._relay, self.port, authority.identity("server")) as self.tls,
        ):
            yield self

    def writes(self, resource="endpointslices"):
        """Those that changed nothing or were refused too."""
        return [each for each in self.exchanges if each.method != "GET" and resource in each.path]

    def reads(self, resource):
        return [each for each in self.exchanges if each.method == "GET" and resource in each.path]

    def end_watches(self):
        for chunks in self._watches:
            chunks.put_nowait((0, b""))

    async def _relay(self, request):
        path, query = request.path, dict(request.query)
        if match := _NAMESPACED.fullmatch(path):
            path = f"{match[1]}/namespaces/{self._namespace}/{match[2]}"
        if "watch" in query and path.endswith("endpointslices") and self.age_next_watch:
            self.age_next_watch, query["resourceVersion"] = False, "1"
        sent = await request.read()
        token = request.headers["Authorization"].removeprefix("Bearer ")
        # Noted first, since a watch can show a write before its answer arrives.
        self.exchanges.append(
            exchange := Exchange(time.monotonic(), request.method, path, token, sent)
        )
        exchange.port = request.transport.get_extra_info("peername")[1] if request.transport else 0
        if self.before_relaying:
            await self.before_relaying(exchange)
        async with self._session.request(
            request.method,
            self._plane.server + path,
            params=query,
            headers=_passed_on(request),
            data=sent or None,
        ) as answer:
            exchange.status = answer.status
            if "watch" in query and answer.ok:
                return await self._stream(request, answer)
            if request.method == "POST" and "slices" in path and self.lose_next_create_answer:
                self.lose_next_create_answer = False
                request.transport.abort()
            body = await answer.read()
            return web.Response(status=answer.status, body=body, headers=_passed_on(answer))

    async def _stream(self, request, answer):
        response = web.StreamResponse(headers=_passed_on(answer))
        await response.prepare(request)
        chunks = asyncio.Queue()

        async def collect():
            with suppress(aiohttp.ClientError):
                async for chunk in answer.content.iter_any():
                    lag = self.watch_lag if request.path.endswith(self.lagging) else 0
                    chunks.put_nowait((time.monotonic() + lag, chunk))
            chunks.put_nowait((0, b""))

        self._watches.add(chunks)
        async with asyncio.TaskGroup() as group:
            collector = group.create_task(collect())
            with suppress(ConnectionError):
                while (item := await chunks.get())[1]:
                    await asyncio.sleep(item[0] - time.monotonic())
                    await response.write(item[1])
            collector.cancel()
        return response


def _passed_on(message):
    return {name: message.headers[name] for name in _PASSED_ON if name in message.headers}
