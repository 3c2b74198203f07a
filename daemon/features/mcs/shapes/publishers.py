"""Finds out what publishes this cluster's exports: our exporter, or clustermesh-apiserver."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

from daemon.imports.settings import ExportsVia
from daemon.local.annotations import OTHER_SLICES
from daemon.local.exports import EXPORTER_LEASE
from daemon.local.slices import is_ready
from daemon.runtime.caches import Caches
from kube.cache.store import Origin, name_of, service_of
from kube.errors import ApiError
from kube.listeners import Listeners
from kube.types import ENDPOINT_SLICES, LEASES, SERVICES, EndpointSlice, LeaseSpec, Service

_CILIUM_SERVICE = "clustermesh-apiserver"
# We poll the Lease, because that needs only the permission to `get` that one object.
_POLL_PERIOD = 2.0


class Publishers:
    """The state of both possible publishers. `listeners` are called when any of it changes.

    `exporter_is_live` says whether an exporter renews its Lease. It is None while that is unknown.
    """

    def __init__(
        self, caches: Caches, chosen: ExportsVia, cilium_namespace: str, lease_namespace: str | None
    ) -> None:
        self.listeners: Listeners[[]] = Listeners()
        self.exporter_is_live: bool | None = None
        self._client, self._chosen, self._lease_namespace = caches.client, chosen, lease_namespace
        self._cilium = cilium_namespace, _CILIUM_SERVICE
        self._services = caches.get(SERVICES)
        slices = caches.get(ENDPOINT_SLICES, OTHER_SLICES)
        self._slices = slices.index(service_of)
        self._denied = self._has_lease = self._cilium_was_down = False
        self._services.handlers.append(self._service_changed)
        slices.handlers.append(self._slice_changed)

    @property
    def via(self) -> ExportsVia | None:
        """Who is to publish. None if there is no sign of either, which is no reason to change."""
        if self._chosen is not ExportsVia.AUTO:
            return self._chosen
        if self._services.get(*self._cilium) or self._cilium in self._services.unreadable:
            return ExportsVia.CILIUM
        return ExportsVia.EXPORTER if self.exporter_is_live else None

    @property
    def exporter_state(self) -> bool | None:
        """Whether the exporter is live. None if none has run here, or Cilium publishes instead."""
        replaced = self.via is ExportsVia.CILIUM and not self.exporter_is_live
        return self.exporter_is_live if self._has_lease and not replaced else None

    @property
    def cilium_is_down(self) -> bool:
        """Whether clustermesh-apiserver is known to be gone, or to have no ready Pod."""
        if slices := self._slices[self._cilium]:
            return not any(is_ready(e.conditions) for each in slices for e in each.endpoints)
        return self.via is not ExportsVia.CILIUM

    def why_none(self, *, carried: bool) -> str:
        """The cause and the fix for an export that nothing publishes."""
        if carried:
            return f"nothing publishes it: {'/'.join(self._cilium)} has no ready Pod"
        lease = f"the Lease {self._namespace}/{EXPORTER_LEASE}"
        if self._denied:
            return f"we cannot tell whether an exporter publishes it: let the daemon get {lease}"
        return (
            f"nothing publishes it: no exporter renews {lease}; run the exporter with "
            "--clustermesh-enable-mcs-api, or set --exports-via=cilium if clustermesh-apiserver "
            "publishes this cluster"
        )

    async def run(self) -> None:
        """Keeps polling the exporter's Lease.

        The exporter's clock may be wrong, so what counts is when we saw its renewal time change.
        Only at the first look is that time compared with our clock.
        """
        seen: LeaseSpec | None = None
        changed_at = time.monotonic()
        while True:
            live, denied = self.exporter_is_live, False
            try:
                lease = await self._client.get(LEASES, self._namespace, EXPORTER_LEASE)
            except ApiError as error:
                # The exporter may be unable to renew just now, too.
                changed_at, denied = time.monotonic(), error.code == 403
                live = False if denied and not live else live
            else:
                if lease is None:
                    live = False
                elif seen is None or seen.renew_time != lease.spec.renew_time:
                    changed_at = time.monotonic()
                    live = True if seen or _is_recent(lease.spec) else live
                elif time.monotonic() > changed_at + lease.spec.lease_duration_seconds:
                    live = False
                seen, self._has_lease = lease.spec if lease else None, lease is not None
            if (live, denied) != (self.exporter_is_live, self._denied):
                self.exporter_is_live, self._denied = live, denied
                self.listeners.notify()
            await asyncio.sleep(_POLL_PERIOD)

    @property
    def _namespace(self) -> str:
        return self._lease_namespace or self._client.credentials.namespace

    def _service_changed(self, old: Service | None, new: Service | None, _: Origin) -> None:
        if not (old and new) and any(each and name_of(each) == self._cilium for each in (old, new)):
            self.listeners.notify()

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        if any(each and service_of(each) == self._cilium for each in (old, new)):
            was_down, self._cilium_was_down = self._cilium_was_down, self.cilium_is_down
            if was_down != self._cilium_was_down or not (old and new):
                self.listeners.notify()


def _is_recent(spec: LeaseSpec) -> bool:
    with suppress(ValueError):
        age = datetime.now(UTC) - datetime.fromisoformat(spec.renew_time or "")
        return age.total_seconds() < spec.lease_duration_seconds
    return False
