"""One scenario's servers: a namespace with the Services `db` and `web`, its peers and daemons."""

import asyncio
import itertools
import re

import zstandard

from clustermesh.formats.wire.v1.endpoint_slice_pb2 import ClusterEndpointSlice
from lab.clients.slices import CLUSTER_LABEL, SERVICE_LABEL, addresses_in
from tests.faults.harness import bounds
from tests.faults.harness.front import Front
from tests.support.clients import is_allowed
from tests.support.scene import Scene
from tests.support.waits import eventually, stays

A, B, C = "10.1.0.1", "10.1.0.2", "10.1.0.3"
SLICES_MODE = "endpointSlicesExportMode"

_numbers = itertools.count(1)
# Daemons that all started at once would upset the timing of the scenarios under way.
_starting = asyncio.Semaphore(2)


def admin_binding(namespace):
    """Lets the ServiceAccounts of that namespace do anything."""
    group = "rbac.authorization.k8s.io"
    return {
        "apiVersion": f"{group}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": namespace},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "Group", "name": f"system:serviceaccounts:{namespace}"}],
    }


class Stage(Scene):
    """Given `host`, it adds its peers to that stage's daemon and starts none of its own."""

    def __init__(self, directory, plane, host=None):
        super().__init__(directory)
        self.plane = plane
        self.daemons = []
        self._host = host

    async def open(self):
        if host := self._host:
            self.config, self.daemons = host.config, host.daemons
            self.local, self.watch = host.local, host.watch
            return self
        self.local = await self.namespace(self.plane)
        self.watch = await self.watcher(self.local)
        self.services = {name: await self.local.service(name) for name in ("db", "web")}
        self.token = self.directory / "token"
        self.token.write_text(await self.plane.token(self.local.name, "sync"))
        await self.grant()
        self.push_async_callback(self.plane.api.delete, self.binding)
        return self

    async def grant(self):
        self.binding = await self.plane.api.create(admin_binding(self.local.name))

    async def revoke(self):
        """Undoes `grant`, and waits for the apiserver's authorizer, which lags a moment."""
        await self.plane.api.delete(self.binding)
        review = {
            "groups": [subject["name"] for subject in self.binding["subjects"]],
            "resourceAttributes": {"verb": "list", "resource": "services"},
        }
        await eventually(lambda: is_allowed(self.plane.api, **review), False)

    async def start(self, *flags, elect=False, relay=False, direct=False, config=None, env=None):
        """A daemon, with its `front` unless `direct`, and a `relay` before that if asked for."""
        front, port = None, self.plane.port
        if not direct:
            front = await self.enter_async_context(Front(self.plane, self.local.name).serving())
            port = front.port
        relay = await self.relay(port) if relay else None
        kubeconfig = self.plane.kubeconfig_for(self.token, port=relay.port if relay else port)
        async with _starting:
            daemon = await self.daemon(
                *flags,
                kubeconfig=kubeconfig,
                config=config,
                lease_namespace=self.local.name if elect else None,
                env=env,
            )
        daemon.front, daemon.relay, daemon.kubeconfig = front, relay, kubeconfig
        self.daemons.append(daemon)
        return daemon

    def renewals(self):
        """How often the latest daemon has written its Lease. It needs `elect=True`."""
        return len(self.daemons[-1].front.writes("leases"))

    async def within(self, seconds, probe, expected):
        """Asserts a promised limit, in renewals of the latest daemon's Lease (bounds.py)."""
        __tracebackhide__ = True
        await bounds.within(seconds, self.renewals, probe, expected)

    async def remote(self, *, name="", **options):
        """A peer whose `db` has the backend A and whose `web` has B."""
        peer = await self.peer(name or f"peer-{next(_numbers)}", **options)
        if self._host:
            self.callback(self.config.remove, peer.name)
        remote = Remote(self, peer)
        await remote.put("db", A)
        await remote.put("web", B)
        return remote

    async def synced_remote(self, **options):
        remote = await self.remote(**options)
        await remote.synced()
        return remote


class Remote:
    """A FakePeer, and what the local cluster shows of it."""

    def __init__(self, stage, peer):
        self.peer, self.name, self.etcd, self.relay = peer, peer.name, peer.etcd, peer.relay
        self.namespace = stage.local.name
        self._stage = stage

    def key(self, name, kind="services"):
        return self.peer.key(self.namespace, name, kind)

    async def put(self, service, *addresses):
        await self.peer.put(self.namespace, service, addresses)

    async def delete(self, name, kind="services"):
        await self.peer.delete(self.namespace, name, kind)

    async def put_slice(self, name, service, *addresses, **conditions):
        message = ClusterEndpointSlice(
            cluster=self.name,
            cluster_id=self.peer.cluster_id,
            namespace=self.namespace,
            name=name,
            labels={SERVICE_LABEL: service},
            address_type="IPv4",
            endpoints=[{"addresses": [each], "conditions": conditions} for each in addresses],
            ports=[{"name": "http", "port": 8080, "protocol": "TCP", "app_protocol": "h2c"}],
        )
        value = zstandard.compress(message.SerializeToString())
        await self.peer.put_raw(self.key(name, "endpointslices"), value)

    def slices(self, service):
        wanted = {SERVICE_LABEL: service, CLUSTER_LABEL: self.name}.items()
        slices = self._stage.watch.slices.values()
        return [each for each in slices if wanted <= each["metadata"]["labels"].items()]

    def shown(self):
        """The local addresses of `db` and of `web`."""
        return addresses_in(self.slices("db")), addresses_in(self.slices("web"))

    def changes(self):
        return sum(event.cluster == self.name for event in self._stage.watch.events)

    def writes(self):
        """How many creates and updates of its slices the latest daemon has asked for."""
        writes = self._stage.daemons[-1].front.writes()
        return sum(f'"{self.name}"'.encode() in each.body for each in writes)

    def lost_nothing(self):
        never_lost = self._stage.watch.never_lost
        return never_lost("db", A, self.name) and never_lost("web", B, self.name)

    async def status(self, daemon=None):
        """Its state and that state's cause, by default in the latest daemon's metrics."""
        _, text = await (daemon or self._stage.daemons[-1]).get("/metrics")
        line = re.search(rf'remote_cluster_state{{.*target_cluster="{self.name}".*', text)
        labels = dict(re.findall(r'(\w+)="(.*?)"', line[0])) if line else {}
        return labels.get("state"), labels.get("cause")

    async def becomes(self, state, cause="", daemon=None):
        __tracebackhide__ = True
        await eventually(lambda: self.status(daemon), (state, cause), period=0.25)

    async def shows(self, db, web):
        __tracebackhide__ = True
        await eventually(self.shown, (db, web))

    async def synced(self):
        __tracebackhide__ = True
        await self.shows([A], [B])

    async def keeps(self, db=(A,), web=(B,), seconds=2):
        __tracebackhide__ = True
        await stays(self.shown, (list(db), list(web)), seconds=seconds)
