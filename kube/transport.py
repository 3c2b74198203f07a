"""HTTP to the apiserver: credentials that rotate, pacing, and errors turned into ApiError."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any, Self

import aiohttp
import msgspec
from yarl import URL

from kube.credentials import Credentials, CredentialSource
from kube.errors import ApiError, CredentialsError, WriteRefusedError, from_status
from kube.lanes import current_lane
from kube.resend import with_resend
from kube.throttle import Throttle
from kube.types import FIELD_MANAGER

_RELOAD_PERIOD = 60.0
_RELOAD_TIMEOUT = 30.0
_LONGEST_RETRY_AFTER = 60.0
# Covers the TLS handshake too, so that a dial into a silent link is soon tried again.
_CONNECT_TIMEOUT = 4.0
# The apiserver gives up on a request after a minute, admission webhooks included.
_TIMEOUT = 65.0
# Just over a webhook's default timeout.
_RESEND_AFTER = 12.0

# managedFields is all that needs the hook. Null leaves them as the apiserver has them.
_encode = msgspec.json.Encoder(enc_hook=lambda _: None).encode


class Transport:
    """Sends requests. `may_write` is asked last thing before anything but a GET leaves.

    An `urgent` transport never waits for its throttle, and makes that throttle's other users slow
    down when it meets a 429.
    """

    def __init__(
        self,
        credentials: Credentials | CredentialSource,
        *,
        throttle: Throttle | None = None,
        urgent: bool = False,
        timeout: float = _TIMEOUT,
        resend_after: float = _RESEND_AFTER,
        connect_timeout: float = _CONNECT_TIMEOUT,
        may_write: Callable[[], bool] = lambda: True,
        user_agent: str = FIELD_MANAGER,
    ) -> None:
        self._source = credentials
        self._throttle = throttle or Throttle()
        self._urgent = urgent
        self._resend_after = resend_after
        self._timeout = aiohttp.ClientTimeout(
            total=timeout, connect=connect_timeout, ceil_threshold=math.inf
        )
        self._may_write = may_write
        self._user_agent = user_agent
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
            headers={"User-Agent": self._user_agent, "Accept": "application/json"},
            skip_auto_headers=("Accept-Encoding",),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self, method: str, path: str, body: Any = None, *, content_type: str = "application/json"
    ) -> bytes:
        """Sends `body` as JSON to `path`, which is already escaped, and returns the answer."""
        data = None if body is None else _encode(body)

        async def send() -> bytes:
            async with await self._send(method, path, self._timeout, data, content_type) as answer:
                with self._translating_errors():
                    return await answer.read()

        with self._heeding_overload():
            async with self._turn():
                return await with_resend(send, self._resend_after, self._drop_connections)

    @asynccontextmanager
    async def open(
        self, method: str, path: str, timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """An answer to read as it arrives. It counts as in flight only until it begins."""
        with self._heeding_overload():
            async with self._turn():
                response = await self._send(method, path, timeout)
        async with response:
            with self._translating_errors():
                yield response

    def _turn(self) -> AbstractAsyncContextManager[None]:
        return nullcontext() if self._urgent else self._throttle.turn(current_lane())

    async def _send(
        self,
        method: str,
        path: str,
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = "application/json",
    ) -> aiohttp.ClientResponse:
        await self._reload_if_due()
        if method != "GET" and not self._may_write():
            raise WriteRefusedError("not sent: this process is not the leader")
        credentials = self.credentials
        headers = {"Content-Type": content_type}
        if credentials.authorization:
            headers["Authorization"] = credentials.authorization
        with self._translating_errors():
            response = await self._session.request(
                method,
                URL(credentials.server + path, encoded=True),
                data=data,
                headers=headers,
                ssl=self._tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                timeout=timeout,
                allow_redirects=False,
            )
            if response.status < 300:
                return response
            async with response:
                error = from_status(await response.read(), response.status)
        if response.status == 401:
            self._reload_soon()
        seconds = response.headers.get("Retry-After", "1" if response.status == 429 else "")
        error.retry_after = min(int(seconds), _LONGEST_RETRY_AFTER) if seconds.isdecimal() else 0
        raise error

    @contextmanager
    def _heeding_overload(self) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if error.code == 429:
                self._throttle.overloaded(error.retry_after)
            raise

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            self._drop_connections()
            cause = str(error) or "no answer in time"
            raise ApiError(
                f"cannot reach the apiserver at {self.credentials.server}: {cause}"
            ) from error

    def _drop_connections(self) -> None:
        """Leaves idle connections behind, each of which might cost a timeout to find dead."""
        # Connections are pooled by TLS context.
        self._tls_material = None
        self._reload_soon()

    def _reload_soon(self) -> None:
        self._reload_at = min(self._reload_at, self._loaded_at + 1)

    async def _reload_if_due(self) -> None:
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
