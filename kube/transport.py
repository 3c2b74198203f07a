"""HTTP to the apiserver: credentials that rotate, pacing, and errors turned into ApiError."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Self

import aiohttp
import msgspec
from yarl import URL

from kube.credentials import Credentials, CredentialSource
from kube.errors import ApiError, CredentialsError, WriteRefusedError, from_status

_RELOAD_PERIOD = 60.0
_RELOAD_TIMEOUT = 30.0
_LONGEST_RETRY_AFTER = 60.0
# Covers the TLS handshake too, so that a dial into a silent link is soon tried again.
_CONNECT_TIMEOUT = 4.0


class Transport:
    """Sends requests. `may_write` is asked last thing before anything but a GET leaves."""

    def __init__(
        self,
        credentials: Credentials | CredentialSource,
        *,
        qps: float = 0,
        timeout: float = 10,
        connect_timeout: float = _CONNECT_TIMEOUT,
        may_write: Callable[[], bool] = lambda: True,
    ) -> None:
        self._source = credentials
        self._interval = 1 / qps if qps else 0
        self._timeout = aiohttp.ClientTimeout(
            total=timeout, connect=connect_timeout, ceil_threshold=math.inf
        )
        self._may_write = may_write
        self._next_turn = 0.0
        self._paused_until = 0.0
        self._loaded_at = 0.0
        self._reload_at = 0.0
        self._tls_material: tuple[bytes, ...] | None = None
        self._tls: ssl.SSLContext
        self.credentials: Credentials

    async def __aenter__(self) -> Self:
        await self._load_credentials()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            # The apiserver names the field manager after the user agent.
            headers={"User-Agent": "clustermesh-sync", "Accept": "application/json"},
            skip_auto_headers=("Accept-Encoding",),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self, method: str, path: str, body: Any = None, *, content_type: str = "application/json"
    ) -> bytes:
        """Sends `body` as JSON to `path`, which is already escaped, and returns the answer."""
        data = None if body is None else msgspec.json.encode(body)
        async with self.open(method, path, self._timeout, data, content_type) as response:
            return await response.read()

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        await self._wait_for_turn()
        if method != "GET" and not self._may_write():
            raise WriteRefusedError("not sent: this process is not the leader")
        credentials = self.credentials
        headers = {"Content-Type": content_type}
        if credentials.authorization:
            headers["Authorization"] = credentials.authorization
        try:
            async with self._session.request(
                method,
                URL(credentials.server + path, encoded=True),
                data=data,
                headers=headers,
                ssl=self._tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                timeout=timeout,
                allow_redirects=False,
            ) as response:
                if response.status >= 300:
                    self._heed(response)
                    raise from_status(await response.read(), response.status)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            # Connections are pooled by TLS context. A new one leaves behind idle connections
            # that died with this one, each of which would cost a timeout to discover.
            self._tls_material = None
            self._reload_soon()
            cause = str(error) or "no answer in time"
            raise ApiError(
                f"cannot reach the apiserver at {credentials.server}: {cause}"
            ) from error

    def _heed(self, response: aiohttp.ClientResponse) -> None:
        if response.status == 401:
            self._reload_soon()
        seconds = response.headers.get("Retry-After", "1" if response.status == 429 else "")
        if seconds.isdecimal():
            until = time.monotonic() + min(int(seconds), _LONGEST_RETRY_AFTER)
            self._paused_until = max(self._paused_until, until)

    def _reload_soon(self) -> None:
        self._reload_at = min(self._reload_at, self._loaded_at + 1)

    async def _wait_for_turn(self) -> None:
        if self._interval:
            now = time.monotonic()
            turn = max(now, self._next_turn)
            self._next_turn = turn + self._interval
            await asyncio.sleep(turn - now)
        while (pause := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        if time.monotonic() >= self._reload_at:
            try:
                async with asyncio.timeout(_RELOAD_TIMEOUT):  # an exec plugin may hang
                    await self._load_credentials()
            except (CredentialsError, TimeoutError):
                # A file may be half-way through its rotation; the old ones may still be good.
                self._reload_soon()

    async def _load_credentials(self) -> None:
        # Set first, so that other requests go on with the old credentials meanwhile.
        self._loaded_at = time.monotonic()
        self._reload_at = self._loaded_at + _RELOAD_PERIOD
        source = self._source
        credentials = source if isinstance(source, Credentials) else await source()
        material = credentials.tls_material()
        if material != self._tls_material:
            self._tls = credentials.tls_context()
            self._tls_material = material
        self.credentials = credentials
