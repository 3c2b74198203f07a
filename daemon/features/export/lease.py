"""The Lease by which an exporter shows that this cluster's ServiceExports are being published.

It does not decide who publishes: the lock in etcd does that. It is never released, so that the
conditions which depend on it do not change while one exporter hands over to the next.
"""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

import structlog
from msgspec.structs import replace

from daemon.local.exports import EXPORTER_LEASE
from daemon.runtime.feature import Feature, Permission
from kube.api.client import Client
from kube.errors import ApiError
from kube.lease import DURATION, REQUEST_TIMEOUT
from kube.listeners import Listeners
from kube.types import LEASES, Lease, LeaseSpec, ObjectMeta

_PERIOD = 2.0
_TAKE_OVER_AFTER = 2.5 * _PERIOD

log = structlog.get_logger()


class ExporterLease:
    """Renews the Lease while `in_sync` is set, and otherwise reads it to see if another does.

    `publishing` is True while we renew it, and False once it has expired. It is None while another
    exporter may be renewing it. `listeners` are called when that changes.

    Replicas that each have their `own_etcd` are all in sync at once. Each then leaves the Lease to
    its holder, until that one misses two renewals.
    """

    def __init__(
        self,
        client: Client,
        namespace: str | None,
        identity: str,
        in_sync: asyncio.Event,
        own_etcd: bool,
    ) -> None:
        self.publishing: bool | None = None
        self.listeners: Listeners[[]] = Listeners()
        self._client = client
        self._chosen_namespace = namespace
        self._identity = identity
        self._in_sync = in_sync
        self._patience = _TAKE_OVER_AFTER if own_etcd else 0.0
        self._seen: LeaseSpec | None = None
        self._seen_at = self._expires_at = 0.0
        self._logged_code: int | None = None
        verbs = "get", "create", "update"
        self.feature = Feature(
            name="export-lease",
            tasks={"export-lease": self._run},
            permissions=[
                Permission("coordination.k8s.io", "leases", verbs, EXPORTER_LEASE, namespace)
            ],
            when_off="ServiceExports are published, but report NoPublisher",
        )

    @property
    def _namespace(self) -> str:
        return self._chosen_namespace or self._client.credentials.namespace

    async def _run(self) -> None:
        while True:
            renewing = self._in_sync.is_set()
            await self.refresh(renew=renewing)
            if renewing:
                await asyncio.sleep(_PERIOD)
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._in_sync.wait(), _PERIOD)

    async def refresh(self, *, renew: bool = False) -> None:
        """Reads the Lease, renews it if asked, and updates `publishing`. It logs any error."""
        renewed = False
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                lease = await self._client.get(LEASES, self._namespace, EXPORTER_LEASE)
                self._observe(lease)
                if renew and self._in_sync.is_set() and not self._is_anothers(lease):
                    self._observe(await self._renew(lease))
                    renewed, self._logged_code = True, None
        except TimeoutError:
            self._log_once(ApiError("no answer in time"))
            return
        except ApiError as error:
            if error.code != 409:  # a conflict means that another exporter has just renewed it
                self._log_once(error)
            if not error.refused and error.code != 404:
                return  # we have learned nothing about the Lease
        publishing = renewed or (None if time.monotonic() < self._expires_at else False)
        if publishing != self.publishing:
            self.publishing = publishing
            self.listeners.notify()

    def _observe(self, lease: Lease | None) -> None:
        # Expiry is timed on our own clock from when we saw the Lease change: clocks differ.
        if lease and lease.spec != self._seen:
            self._seen, self._seen_at = lease.spec, time.monotonic()
            self._expires_at = self._seen_at + lease.spec.lease_duration_seconds

    def _is_anothers(self, lease: Lease | None) -> bool:
        if lease is None or lease.spec.holder_identity == self._identity:
            return False
        return time.monotonic() < self._seen_at + self._patience

    async def _renew(self, lease: Lease | None) -> Lease:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = LeaseSpec(self._identity, DURATION, renew_time=now)
        if lease:
            return await self._client.update(LEASES, replace(lease, spec=spec))
        meta = ObjectMeta(EXPORTER_LEASE, self._namespace)
        return await self._client.create(LEASES, Lease(meta, spec))

    def _log_once(self, error: ApiError) -> None:
        if error.code == self._logged_code:
            return
        self._logged_code = error.code
        fixes = {
            403: "let the exporter get, create and update that Lease, as the chart does",
            404: "set --lease-namespace to the namespace of the daemon's Lease",
        }
        log.warning(
            "cannot renew the Lease; publishing goes on, but ServiceExports will not be Ready",
            lease=f"{self._namespace}/{EXPORTER_LEASE}",
            error=str(error),
            fix=fixes.get(error.code, "check the apiserver and its admission webhooks"),
        )
