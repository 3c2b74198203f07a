"""Keeps a process's credentials fresh, for all of its clients at once."""

import asyncio
import math
import ssl
import time
from collections.abc import Awaitable, Callable
from typing import Self

import structlog

from kube.credentials.model import Credentials
from kube.errors import CredentialsError

Warn = Callable[[str], None]
# Loads credentials. If its argument is true, an exec plugin must be run again.
Load = Callable[[bool], Awaitable[Credentials]]

_PERIOD = 60.0
_SHORTEST_PAUSE = 1.0
_LONGEST_PAUSE = 10.0
# Credentials are renewed before they expire, which gives a failing plugin time to recover.
_RENEW_AT_SHARE_OF_LIFE = 0.8
# The request that starts a renewal waits this long, which is enough for one that reads files.
_BRIEF_WAIT = 0.05


def log_warning(message: str) -> None:
    structlog.get_logger().warning("problem with the credentials", error=message)


class CredentialSource:
    """The last good credentials and their TLS context. Each client opens it with `async with`.

    A renewal runs in the background. Requests wait for it only if the current credentials have
    expired or were rejected. It has its own task, so that a request's short timeout does not cancel
    a slow plugin.
    """

    credentials: Credentials
    tls: ssl.SSLContext

    def __init__(self, load: Load, warn: Warn = log_warning) -> None:
        self._load = load
        self._warn = warn
        self._clients = 0
        self._opening = asyncio.Lock()
        self._renewal: asyncio.Task[None] | None = None
        self._error: CredentialsError | None = None
        self._pause = _SHORTEST_PAUSE
        self._not_before = self._read_at = self._reconnected_at = -math.inf
        self._replace_at = math.inf  # a Unix time, as an expiry is
        self._rejected = self._reconnect = False

    @classmethod
    def of(cls, credentials: Credentials) -> Self:
        """A source of fixed credentials. Only their certificate files are read again."""

        async def load(_: bool) -> Credentials:
            return credentials

        return cls(load)

    async def __aenter__(self) -> Self:
        """Loads the first credentials, or raises CredentialsError."""
        async with self._opening:
            if not hasattr(self, "credentials"):
                await self._reload(replace=True)
        self._clients += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        self._clients -= 1
        if not self._clients and (renewal := self._renewal):
            renewal.cancel()
            await asyncio.wait([renewal])

    async def current(self) -> Credentials:
        """The credentials to send. Raises CredentialsError if they expired and renewal fails."""
        now = time.monotonic()
        if self._reconnect and now >= self._reconnected_at + _SHORTEST_PAUSE:
            # Connections are pooled by TLS context. A new one leaves behind idle connections
            # that died with the failed one, each of which would cost a timeout to discover.
            self.tls = self.credentials.tls_context()
            self._reconnect, self._reconnected_at = False, now
        replace = self._rejected or time.time() >= self._replace_at
        due = replace or now >= self._read_at + _PERIOD
        if due and not self._renewal and now >= self._not_before:
            self._renewal = asyncio.create_task(self._renew(replace))
            await asyncio.wait([self._renewal], timeout=_BRIEF_WAIT)
        if self._renewal and (self._rejected or self._expired):
            await asyncio.wait([self._renewal])
        if self._error and self._expired:
            raise CredentialsError(f"the credentials have expired: {self._error}")
        return self.credentials

    def rejected(self, credentials: Credentials) -> None:
        """Records a 401, unless it was for credentials that have since been replaced."""
        self._rejected |= credentials == self.credentials

    def connection_failed(self) -> None:
        """Asks for new connections, and for the files to be read: the CA may have rotated."""
        self._reconnect, self._read_at = True, -math.inf

    @property
    def _expired(self) -> bool:
        return time.time() >= self.credentials.expires

    async def _renew(self, replace: bool) -> None:
        try:
            await self._reload(replace)
            self._error, self._pause = None, _SHORTEST_PAUSE
        except CredentialsError as error:
            self._warn(f"cannot renew the credentials, so the last good ones stay in use: {error}")
            self._error, self._pause = error, min(2 * self._pause, _LONGEST_PAUSE)
        finally:
            self._renewal, self._not_before = None, time.monotonic() + self._pause

    async def _reload(self, replace: bool) -> None:
        old: Credentials | None = getattr(self, "credentials", None)
        new = (await self._load(replace)).with_files_read()
        tls = self.tls if old and old.pems() == new.pems() else new.tls_context()
        if old and old.cert != new.cert and _user_of(old) != _user_of(new):
            raise CredentialsError(
                f"the client certificate is now for {_user_of(new)}, not {_user_of(old)}: "
                "restart to use it"
            )
        if replace or (old and old.expires != new.expires):
            now = time.time()
            self._replace_at = now + (new.expires - now) * _RENEW_AT_SHARE_OF_LIFE
            self._rejected = False
        self.credentials, self.tls, self._read_at = new, tls, time.monotonic()


def _user_of(credentials: Credentials) -> str:
    from cryptography import x509  # only a rotation needs it

    _, pem, _ = credentials.pems()
    try:
        subject = x509.load_pem_x509_certificate(pem or b"").subject
    except (ValueError, x509.InvalidVersion):
        return "nobody"
    names = subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return ",".join(name.rfc4514_string() for name in names)
