"""Leader election on a Lease."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import structlog
from msgspec.structs import replace

from kube.api.client import Client
from kube.errors import ApiError
from kube.types import LEASES, Lease, LeaseSpec, ObjectMeta

DURATION = 15
REQUEST_TIMEOUT = 4
# A leader stops writing this long after its last renewal, well before a standby may start.
_RENEW_DEADLINE = 10.0
_RENEW_PERIOD = 2.0
_POLL_PERIOD = 1.0
# Long enough for a busy apiserver, since a Lease that is not released stops all writes for 15 s.
_RELEASE_TIMEOUT = 4.0

log = structlog.get_logger()


def is_fresh(lease: Lease) -> bool:
    """Whether the Lease is unexpired, assuming that its holder's clock agrees with ours."""
    if lease.spec.renew_time is None:
        return False
    age = datetime.now(UTC) - datetime.fromisoformat(lease.spec.renew_time)
    return age.total_seconds() < lease.spec.lease_duration_seconds


async def is_renewed(client: Client, lease: Lease, within: float) -> bool:
    """Waits `within` seconds, and says whether the Lease has changed. Clock skew cannot fool it."""
    await asyncio.sleep(within)
    later = await client.get(LEASES, lease.metadata.namespace, lease.metadata.name)
    return later is not None and later.spec != lease.spec


class Elector:
    """Competes for a Lease. Its client must be `unthrottled`, so that nothing delays a renewal.

    It does not wait for the expiry of a holder that `has_ended`. That must be proof, not a guess.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        identity: str,
        has_ended: Callable[[str], bool],
    ) -> None:
        self.identity = identity
        self.error: ApiError | None = None
        self._client = client
        self._name = namespace, name
        self._has_ended = has_ended
        self._seen: Lease | None = None
        self._seen_since = -float(DURATION)
        self._leads_until = 0.0

    @property
    def holder(self) -> str:
        return self._seen.spec.holder_identity if self._seen else ""

    def leading(self) -> bool:
        """Whether we are the leader. It checks the clock, so it is false after a long freeze."""
        return time.monotonic() < self._leads_until

    async def run(self, lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `lead` whenever we hold the Lease, and cancels it when we no longer do."""
        try:
            while True:
                while not await self._claim():
                    await asyncio.sleep(_POLL_PERIOD)
                log.info("leading", identity=self.identity)
                async with asyncio.TaskGroup() as group:
                    term = group.create_task(lead())
                    await self._renew_until_lost()
                    term.cancel()
                log.warning("lost the Lease; standing by", holder=self.holder)
        finally:
            await self._release()

    async def _renew_until_lost(self) -> None:
        while self.leading():
            await asyncio.sleep(_POLL_PERIOD if self.error else _RENEW_PERIOD)
            if self.leading():
                await self._claim()

    async def _claim(self) -> bool:
        """Takes or renews the Lease, unless another replica holds it. Returns True on success."""
        started = time.monotonic()
        try:
            claimed = await self._try_claim()
        except ApiError as error:
            if error.code != 409:  # a conflict only means that another replica was faster
                self.error = error
                log.warning("cannot use the Lease", lease="/".join(self._name), error=str(error))
            return False
        self.error = None
        self._leads_until = started + _RENEW_DEADLINE if claimed else 0
        return claimed

    async def _try_claim(self) -> bool:
        lease = await self._client.get(LEASES, *self._name)
        # Expiry is timed on our own clock from when we saw the Lease change: clocks differ.
        # A Lease that vanished counts as still held, since its holder may not know yet.
        if lease is not None and lease != self._seen:
            if (holder := lease.spec.holder_identity) != self.holder and self._is_rival(holder):
                log.info("standing by", holder=holder)
            self._seen, self._seen_since = lease, time.monotonic()
        spec = self._seen.spec if self._seen else LeaseSpec()
        expired = time.monotonic() > self._seen_since + spec.lease_duration_seconds
        if self._is_rival(spec.holder_identity) and not expired:
            return False

        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if spec.holder_identity != self.identity:
            if spec.holder_identity and self._has_ended(spec.holder_identity):
                log.info("taking the Lease back after a restart", holder=spec.holder_identity)
            transitions = spec.lease_transitions + 1 if self._seen else 0
            spec = LeaseSpec(self.identity, DURATION, now, now, transitions, strategy=spec.strategy)
        spec = replace(spec, renew_time=now)
        if lease is None:
            meta = ObjectMeta(namespace=self._name[0], name=self._name[1])
            self._seen = await self._client.create(LEASES, Lease(meta, spec))
        else:
            self._seen = await self._client.update(LEASES, replace(lease, spec=spec))
        return True

    def _is_rival(self, holder: str) -> bool:
        """Whether `holder` is another process, which may still be writing."""
        return holder not in ("", self.identity) and not self._has_ended(holder)

    async def _release(self) -> None:
        """Gives up the Lease, so that standbys need not wait for its expiry. Errors are ignored."""
        self._leads_until = 0
        if self.holder != self.identity:
            return
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_RELEASE_TIMEOUT):
                while not await self._try_release():
                    pass

    async def _try_release(self) -> bool:
        """Returns False after a conflict: a renewal that we cancelled may land at any moment."""
        lease = await self._client.get(LEASES, *self._name)
        if lease and lease.spec.holder_identity == self.identity:
            spec = replace(lease.spec, holder_identity="")
            try:
                await self._client.update(LEASES, replace(lease, spec=spec))
            except ApiError as error:
                if error.code != 409:
                    raise
                return False
        return True
