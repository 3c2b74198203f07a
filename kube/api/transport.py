"""HTTP requests to the apiserver, with current credentials, throttling and ApiError on failure."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Self, TypeVar

import aiohttp
import msgspec
from yarl import URL

from kube.api.resend import with_resend
from kube.api.throttle import Throttle
from kube.credentials import Credentials, CredentialSource
from kube.errors import ApiError, WriteRefusedError, cause_of, from_status
from kube.types import FIELD_MANAGER
from kube.workqueue.urgency import current_urgency

T = TypeVar("T")

_NETWORK_ERRORS = (aiohttp.ClientError, OSError, UnicodeError)
_LONGEST_RETRY_AFTER = 60.0
# Covers the TLS handshake too, so that a dial into a silent link is soon tried again.
_CONNECT_TIMEOUT = 4.0
# The apiserver gives up on a request after a minute, admission webhooks included.
_TIMEOUT = 65.0
# Just over a webhook's default timeout.
_RESEND_AFTER = 12.0
# A WebSocket has no deadline, so only a ping finds that its link is dead.
_PING_PERIOD = 20.0

# The hook encodes managedFields as null, which tells the apiserver to leave them unchanged.
_encode = msgspec.json.Encoder(enc_hook=lambda _: None).encode


class Transport:
    """An HTTP session with the apiserver.

    `may_write` is checked just before any request other than a GET is sent. An `unthrottled`
    transport never waits for its throttle, but a 429 that it gets still slows down the throttle's
    other users.
    """

    def __init__(
        self,
        credentials: Credentials | CredentialSource,
        *,
        throttle: Throttle | None = None,
        unthrottled: bool = False,
        timeout: float = _TIMEOUT,
        resend_after: float = _RESEND_AFTER,
        connect_timeout: float = _CONNECT_TIMEOUT,
        may_write: Callable[[], bool] = lambda: True,
        user_agent: str = FIELD_MANAGER,
    ) -> None:
        if isinstance(credentials, Credentials):
            credentials = CredentialSource.of(credentials)
        self._source = credentials
        self._throttle = throttle or Throttle()
        self._unthrottled = unthrottled
        self._resend_after = resend_after
        self._timeout = aiohttp.ClientTimeout(
            total=timeout, connect=connect_timeout, ceil_threshold=math.inf
        )
        self._may_write = may_write
        self._user_agent = user_agent

    @property
    def credentials(self) -> Credentials:
        return self._source.credentials

    def another(self, timeout: float) -> Self:
        """An unopened client with the same credentials, and its own connections and throttle."""
        return type(self)(self._source, timeout=timeout, user_agent=self._user_agent)

    async def __aenter__(self) -> Self:
        await self._source.__aenter__()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": self._user_agent, "Accept": "application/json"},
            skip_auto_headers=("Accept-Encoding",),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        await self._source.__aexit__()

    async def request(
        self, method: str, path: str, body: Any = None, *, content_type: str = "application/json"
    ) -> bytes:
        """Sends `body` as JSON to `path`, which is already escaped, and returns the answer."""
        data = None if body is None else _encode(body)

        async def send() -> bytes:
            try:
                answer = await self._send(method, path, self._timeout, data, content_type)
                return await answer.read()  # this also releases the connection
            except _NETWORK_ERRORS as error:
                raise self._unreachable(error) from error

        reconnect = self._source.connection_failed
        return await self._throttled(partial(with_resend, send, self._resend_after, reconnect))

    @asynccontextmanager
    async def open(
        self, method: str, path: str, timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields a streaming response. The throttle counts it until its headers arrive."""
        try:
            async with await self._throttled(partial(self._send, method, path, timeout)) as answer:
                yield answer
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error) from error

    @asynccontextmanager
    async def websocket(
        self, path: str, protocol: str
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """A WebSocket to a streaming subresource, such as a Pod's `portforward`."""
        credentials = await self._source.current()

        # Left to itself, aiohttp would follow a redirect, and discard the Status of a refusal.
        async def only_upgrade(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            if (response := await send(request)).status != 101:
                raise await self._refusal(response, credentials)
            return response

        try:
            async with (
                aiohttp.ClientSession(timeout=self._timeout, middlewares=[only_upgrade]) as session,
                session.ws_connect(
                    URL(credentials.server + path, encoded=True),
                    protocols=[protocol],
                    headers=[("User-Agent", self._user_agent), *credentials.headers],
                    ssl=self._source.tls,
                    server_hostname=credentials.server_name,
                    proxy=credentials.proxy,
                    heartbeat=_PING_PERIOD,
                ) as socket,
            ):
                yield socket
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error) from error

    async def _send(
        self,
        method: str,
        path: str,
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = "application/json",
    ) -> aiohttp.ClientResponse:
        credentials = await self._source.current()
        if method != "GET" and not self._may_write():
            raise WriteRefusedError("not sent: this process is not the leader")
        response = await self._session.request(
            method,
            URL(credentials.server + path, encoded=True),
            data=data,
            headers=[("Content-Type", content_type), *credentials.headers],
            ssl=self._source.tls,
            server_hostname=credentials.server_name,
            proxy=credentials.proxy,
            timeout=timeout,
            allow_redirects=False,
        )
        if response.status < 300:
            return response
        raise await self._refusal(response, credentials)

    async def _refusal(self, response: aiohttp.ClientResponse, sent: Credentials) -> ApiError:
        async with response:
            error = from_status(await response.read(), response.status)
        if response.status == 401:
            self._source.rejected(sent)
        seconds = response.headers.get("Retry-After", "1" if response.status == 429 else "")
        error.retry_after = min(int(seconds), _LONGEST_RETRY_AFTER) if seconds.isdecimal() else 0
        return error

    async def _throttled(self, request: Callable[[], Awaitable[T]]) -> T:
        try:
            return await (
                request()
                if self._unthrottled
                else self._throttle.run(current_urgency.get(), request)
            )
        except ApiError as error:
            if error.code == 429:
                self._throttle.overloaded(error.retry_after)
            raise

    def _unreachable(self, error: Exception) -> ApiError:
        self._source.connection_failed()
        server = self.credentials.server
        return ApiError(f"cannot reach the apiserver at {server}: {cause_of(error)}")
