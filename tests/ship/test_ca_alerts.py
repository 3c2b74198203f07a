"""The alerts on CAs and certificates, in a real Prometheus that scrapes the feature's metrics."""

import time
from datetime import timedelta

from prometheus_client import CollectorRegistry, start_http_server

from clustermesh.peers.authority import CLOCK_SKEW, new_authority
from daemon.features.authority.feature import feature
from daemon.local.mesh.admission import Accepted
from daemon.local.mesh.ca_secret import Keys
from daemon.local.mesh.credentials import LocalAuthority
from daemon.local.mesh.peer_cache import PeerCache
from daemon.runtime.caches import Caches
from daemon.runtime.metrics import Labelled
from kube.listeners import Listeners
from lab.host.ports import LOOPBACK
from tests.ship.commands import EXPORTER
from tests.ship.test_monitoring import ask, start_prometheus
from tests.support.waits import eventually

HOUR, DAY = 3600, 24 * 3600
# For each peer's certificate: the seconds that it was issued for, and those that are left.
CERTIFICATES = {
    ("about-to-renew", "client"): (DAY, 8 * HOUR),
    ("not-renewed", "client"): (DAY, 5 * HOUR),
    ("young", "ca"): (3650 * DAY, 100 * DAY),
    ("old", "ca"): (3650 * DAY, 29 * DAY),
}


def certificate_metric(name, value):
    return Labelled(
        f"remote_cluster_certificate_{name}_timestamp_seconds",
        "",
        ("target_cluster", "certificate"),
        lambda: {labels: time.time() + value(*each) for labels, each in CERTIFICATES.items()},
    )


def authority_with(monkeypatch, days_left):
    """A CA of ten years."""
    monkeypatch.setattr("clustermesh.peers.authority.CLOCK_SKEW", timedelta(3650 - days_left))
    return new_authority("east", timedelta(days_left))


async def test_alerts_come_well_before_a_ca_expires_and_not_for_a_renewal(
    offline, scene, monkeypatch
):
    async def raised():
        labels = [alert["labels"] for alert in (await ask(prometheus, "alerts"))["alerts"]]
        found = {each.get("target_cluster", each["alertname"]) for each in labels}
        return {each.removeprefix("ClusterMeshSync") for each in found} - {"NobodyExports"}

    caches, registry = Caches(None), CollectorRegistry()
    authority = LocalAuthority(caches, "east", "kube-system", DAY)
    peers = PeerCache(caches, lambda: Accepted("east", 1))
    built = feature(caches, authority, peers, tuple, Listeners(), cluster_id=1, ca_lifetime=DAY)
    for collector in (
        *built.collectors,
        certificate_metric("expiration", lambda _, left: left),
        certificate_metric("start", lambda life, left: left - life - CLOCK_SKEW.total_seconds()),
    ):
        registry.register(collector)
    server, _ = start_http_server(0, LOOPBACK, registry)
    scene.callback(server.server_close)
    scene.callback(server.shutdown)
    rendered = offline.render(mode="exporter", exporter=EXPORTER, alerts={"enabled": True})
    rules = rendered["PrometheusRule", "clustermesh-sync"]["spec"]
    prometheus = await start_prometheus(scene, rules, f"{LOOPBACK}:{server.server_port}")

    of_peers = {"not-renewed", "old"}
    await eventually(raised, of_peers | {"CAUnreadable"})
    young, old = authority_with(monkeypatch, 91), authority_with(monkeypatch, 89)
    authority.keys = Keys(old, next=young)
    await eventually(raised, of_peers | {"CAExpiresSoon", "CARotationStuck"})
    authority.keys = Keys(young)
    await eventually(raised, of_peers)
