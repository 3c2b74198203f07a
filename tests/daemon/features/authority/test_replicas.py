"""The feature in two replicas, on a real apiserver, with only the rights that it asks for."""

import asyncio
import base64
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import CollectorRegistry
from structlog.testing import capture_logs

from clustermesh.peers.authority import fingerprint, is_issued_by, new_authority
from clustermesh.peers.tls import Credentials, TlsError
from daemon.admin.mesh.rotation_plan import fingerprints
from daemon.features.authority.feature import feature
from daemon.local.mesh import credentials
from daemon.local.mesh.admission import Accepted
from daemon.local.mesh.credentials import LocalAuthority
from daemon.local.mesh.peer import CA_SECRET, IDENTITY, ROTATE_ANNOTATION
from daemon.local.mesh.peer_cache import PeerCache
from daemon.runtime.caches import Caches
from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.listeners import Listeners
from lab.waiting import background
from tests.support.clients import RBAC
from tests.support.waits import eventually, stays

DAY = 24 * 3600


class Replica:
    def __init__(self, client, namespace):
        self.caches, self.endpoints, self.listeners = Caches(client), None, Listeners()
        self.authority = LocalAuthority(self.caches, "east", namespace, DAY)
        peers = PeerCache(self.caches, lambda: Accepted("east", 1))
        parts = self.caches, self.authority, peers, lambda: self.endpoints, self.listeners
        self.feature = feature(*parts, cluster_id=1, ca_lifetime=30 * DAY, overlap=0.5)
        self.stack = AsyncExitStack()

    async def run(self):
        async with asyncio.TaskGroup() as group:
            for cache in self.caches:
                group.create_task(cache.run())
            await self.feature.controllers[0].run(0)

    def signer(self):
        keys = self.authority.keys
        assert keys
        assert is_issued_by(self.authority.current().certificate, [keys.signing.certificate])
        return fingerprint(keys.signing.certificate)

    def problems(self):
        return [each.reason for each in self.feature.problems()]

    def metric(self, name, **labels):
        registry = CollectorRegistry()
        for collector in self.feature.collectors:
            registry.register(collector)
        return registry.get_sample_value(f"clustermesh_sync_{name}", labels)


class East:
    """A cluster as the chart leaves it, with an empty Secret and ConfigMap."""

    def __init__(self, scene, plane, namespace):
        self.scene, self.plane, self.api, self.namespace = scene, plane, plane.api, namespace
        self.secret = self._object("v1", "Secret", CA_SECRET)
        self.config_map = self._object("v1", "ConfigMap", IDENTITY)

    def _object(self, version, kind, name):
        metadata = {"namespace": self.namespace, "name": name}
        return {"apiVersion": version, "kind": kind, "metadata": metadata}

    async def install(self):
        await self.api.create(self.secret)
        await self.api.create(self.config_map)
        rules = [
            {"apiGroups": [""], "resources": [r.resource], "resourceNames": [r.name]}
            | {"verbs": r.verbs}
            for r in Replica(None, self.namespace).feature.permissions
        ]
        peers = {"apiGroups": ["clustermesh-sync.dev"], "resources": ["peers"]}
        rules.append(peers | {"verbs": ["get", "list", "watch"]})
        common = {"apiVersion": RBAC, "metadata": {"name": self.namespace}}
        await self.api.create(common | {"kind": "ClusterRole", "rules": rules})
        account = {"kind": "ServiceAccount", "namespace": self.namespace, "name": "exporter"}
        role = {"kind": "ClusterRole", "name": self.namespace}
        binding = {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [account]}
        await self.api.create(common | binding)
        token = await self.plane.token(self.namespace, "exporter")
        account = kubeconfig_credentials(str(self.plane.kubeconfig_for(token)), None)
        self.client = await self.scene.enter_async_context(Client(account))

    async def start(self):
        replica = Replica(self.client, self.namespace)
        await self.scene.enter_async_context(replica.stack)
        await replica.stack.enter_async_context(background(replica.run()))
        return replica

    async def identity(self):
        return (await self.api.get(self.config_map)).get("data", {})

    async def published(self):
        """The fingerprints of the signing CA, and of all that peers are to trust."""
        data = await self.identity()
        assert "ca" in data
        return data["signing"], list(fingerprints(data["ca"]))

    async def ask_to_replace(self, signing):
        changes = {"metadata": {"annotations": {ROTATE_ANNOTATION: signing}}}
        await self.api.patch(self.config_map, changes)


@pytest.fixture
async def east(scene, plane_with_crds):
    cluster = East(scene, plane_with_crds, (await scene.namespace(plane_with_crds)).name)
    await cluster.install()
    return cluster


async def test_two_replicas_agree_on_one_ca_and_publish_the_identity(east):
    first, second = await east.start(), await east.start()
    signing, trusted = await eventually(east.published)
    await eventually(lambda: [first.signer(), second.signer()], [signing, signing])
    assert trusted == [signing]
    # The role is new, so a first listing may have been denied, and not yet repeated.
    await eventually(lambda: first.problems() + second.problems(), [])
    end = first.metric("ca_expiration_timestamp_seconds")
    assert end == pytest.approx(datetime.now(UTC).timestamp() + 30 * DAY, abs=600)

    first.endpoints = ["192.0.2.1:2379", "192.0.2.2:2379"]
    first.listeners.notify()
    expected = {"name": "east", "clusterID": "1", "endpoints": "192.0.2.1:2379,192.0.2.2:2379"}

    async def is_current():
        return expected.items() <= (await east.identity()).items()

    await eventually(is_current)
    assert "PRIVATE" not in str(await east.identity())


async def test_a_certificate_is_renewed_when_a_third_of_its_life_is_left(east, monkeypatch):
    unread = Replica(east.client, east.namespace).authority
    with pytest.raises(TlsError, match="cannot read our certificate: the CA has not been read"):
        Credentials(unread.cert, unread.key, None).read()

    authority = (await east.start()).authority
    await eventually(authority.ready.is_set)
    first, key = authority.current().certificate, authority.key.read_bytes()
    for hours, is_renewed in ((15.9, False), (16.1, True)):
        later = datetime.now(UTC) + timedelta(hours=hours)
        monkeypatch.setattr(credentials, "_now", lambda later=later: later)
        assert (authority.current().certificate != first) is is_renewed
    assert Credentials(authority.cert, authority.key, None).read()[1] == key


async def test_a_new_ca_signs_only_once_the_peer_trusts_it_whatever_restarts(east):
    ca = new_authority("west", timedelta(days=1)).certificate_pem.decode()
    spec = {"clusterID": 2, "endpoints": ["192.0.2.9:2379"], "ca": ca}
    head = {"apiVersion": "clustermesh-sync.dev/v1alpha1", "kind": "Peer"}
    west = await east.api.create(head | {"metadata": {"name": "west"}, "spec": spec})
    east.scene.push_async_callback(east.api.delete, west)
    first = await east.start()
    old, _ = await eventually(east.published)
    await east.ask_to_replace(old)
    await eventually(lambda: first.metric("ca_rotation_waiting", target_cluster="west"), 1)
    new = fingerprint(first.authority.authorities[1])
    await first.stack.aclose()

    replicas = await east.start(), await east.start()
    await eventually(lambda: [each.problems() for each in replicas], [["RotationWaiting"]] * 2)
    await eventually(east.published, (old, [old, new]))
    await stays(lambda: [each.signer() for each in replicas], [old, old], seconds=0.3)

    await east.api.patch(west, {"status": {"trusts": [old, new]}}, "/status")
    await eventually(lambda: [each.signer() for each in replicas], [new, new])
    for each in replicas:
        await each.stack.aclose()

    last = await east.start()
    await eventually(east.published, (new, [new]))
    assert (await east.api.get(east.secret))["data"].keys() == {"ca.crt", "ca.key"}
    assert (last.metric("ca_rotating"), last.problems()) == (0, [])


async def test_a_damaged_or_emptied_secret_replaces_no_ca_until_someone_asks(east):
    running = await east.start()
    signing, _ = before = await eventually(east.published)
    key = running.authority.keys.signing.key_pem

    with capture_logs() as logs:
        await east.api.patch(
            east.secret, {"data": {"ca.key": base64.b64encode(key[:-40]).decode()}}
        )
        restarted = await east.start()
        await eventually(lambda: running.problems() + restarted.problems(), ["CADamaged"] * 2)
        await east.api.patch(east.secret, {"data": None})
        await eventually(lambda: running.problems() + restarted.problems(), ["CAEmpty", "CALost"])
        await stays(east.published, before, seconds=0.3)
    assert "data" not in await east.api.get(east.secret)
    assert (running.signer(), running.metric("ca_readable")) == (signing, 0)
    assert not restarted.authority.ready.is_set()
    assert "is damaged: ca.key is not" in str(logs)
    assert key.splitlines()[1].decode() not in str(logs)

    await east.ask_to_replace(signing)
    await eventually(lambda: restarted.signer() == running.signer() != signing)
    await eventually(east.published, (running.signer(), [running.signer()]))
    assert running.metric("ca_readable") == 1


async def test_a_lost_ca_is_made_anew_once_the_identity_is_emptied_too(east):
    first = await east.start()
    lost, _ = await eventually(east.published)
    await first.stack.aclose()
    await east.api.patch(east.secret, {"data": None})
    second = await east.start()
    await eventually(second.problems, ["CALost"])
    await east.api.patch(east.config_map, {"data": None})
    assert await eventually(second.signer) != lost
    await eventually(east.published, (second.signer(), [second.signer()]))
