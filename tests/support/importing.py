"""A cluster that imports through Multi-Cluster Services, and its objects as plain dicts."""

from datetime import UTC, datetime
from types import SimpleNamespace

from daemon.local.exports import EXPORTER_LEASE
from kube.errors import ApiError
from kube.mcs import IMPORT_NAME_LABEL, derived_name
from lab.clients.slices import SERVICE_LABEL, SLICES, addresses_in
from tests.support.clients import account_with, conditions
from tests.support.exporting import endpoint_slice
from tests.support.steering import states_in
from tests.support.waits import eventually

MCS = "--clustermesh-enable-mcs-api"
VERSION = "multicluster.x-k8s.io/v1beta1"
OLD, NEW = "2020-01-01T00:00:00Z", "2020-06-01T00:00:00Z"
IMPORT = "clustermesh-sync.dev/import"
READY = ("True", "Ready")


async def start_mesh(scene, plane, *flags, rights=()):
    """Peers east and west, the second behind a relay, and a daemon with the least rights."""
    east = await scene.peer("east", exports=True)
    west = await scene.peer("west", exports=True, relay=True)
    await publish_exports(plane)
    _, kubeconfig = await account_with(plane, ["sync", "guard", "steering", "mcs", *rights])
    daemon = await scene.daemon(MCS, *flags, kubeconfig=kubeconfig)
    return SimpleNamespace(east=east, west=west, daemon=daemon, config=scene.config)


async def publish_exports(plane, seconds=86_400, namespace="default"):
    """Writes the Lease by which an exporter says that it publishes, without running one."""
    renewed = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"namespace": namespace, "name": EXPORTER_LEASE},
        "spec": {"renewTime": renewed, "leaseDurationSeconds": seconds},
    }
    return await plane.api.apply(lease)


class Shop:
    """One namespace. Each method is about the name `cart`, unless it is given another."""

    def __init__(self, namespace):
        self.api, self.name, self.namespace = namespace.api, namespace.name, namespace

    def named(self, kind, name="cart", **fields):
        version = VERSION if kind in ("ServiceImport", "ServiceExport") else "v1"
        metadata = {"namespace": self.name, "name": name, **fields.pop("metadata", {})}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}

    def derived_name(self, name="cart"):
        return derived_name(self.name, name)

    async def offer(self, peer, addresses, ports=None, name="cart", **details):
        """Has a peer export the name, with these backends on 8080 for each port."""
        targets = dict.fromkeys(ports or ["http"], 8080)
        await peer.put(self.name, self.derived_name(name), addresses, ports=targets)
        await peer.export(self.name, name, ports, **details)

    async def run(self, addresses, ports=None, name="cart", **spec):
        """Makes a Service of this cluster's own, with its slice."""
        ports = ports or {"http": 80}
        slice_ = endpoint_slice(self.name, name, f"{name}-a", addresses)
        await self.api.apply(slice_ | {"ports": [{"name": n, "port": 8080} for n in ports]})
        listed = [{"name": port, "port": number} for port, number in ports.items()]
        return await self.api.apply(self.named("Service", name, spec={"ports": listed, **spec}))

    async def export(self, name="cart", **spec):
        return await self.api.apply(self.named("ServiceExport", name, spec=spec))

    async def find(self, kind, name="cart"):
        try:
            return await self.api.get(self.named(kind, name))
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    async def imported(self, name="cart"):
        return await self.find("ServiceImport", name)

    async def derived(self, name="cart"):
        return await self.find("Service", self.derived_name(name))

    async def slices(self, name="cart"):
        selector = f"{IMPORT_NAME_LABEL}={name}"
        return await self.api.items(*SLICES, self.name, selector)

    async def slices_of(self, service):
        """The slices that a proxy uses for this Service, whoever wrote them."""
        return await self.api.items(*SLICES, self.name, f"{SERVICE_LABEL}={service}")

    async def has_states(self, expected, service=None):
        """Waits until each address of the Service, by default the import's, has that state."""
        __tracebackhide__ = True

        async def probe():
            return states_in(await self.slices_of(service or self.derived_name()))

        await eventually(probe, expected, timeout=20)

    async def alias(self, name, of="cart", annotations=(), **spec):
        """Makes a Service that names an import."""
        meta = {"annotations": {IMPORT: of, **dict(annotations)}}
        spec = {"ports": [{"name": "http", "port": 80}], **spec}
        return await self.api.apply(self.named("Service", name, metadata=meta, spec=spec))

    async def has_backends(self, addresses, name="cart"):
        __tracebackhide__ = True

        async def probe():
            return addresses_in(await self.slices(name))

        await eventually(probe, sorted(addresses), timeout=20)

    async def shows(self, kind, name="cart", clusters=None, spec=(), **expected):
        """Waits until the object has those conditions, clusters and fields, and returns it."""
        __tracebackhide__ = True

        async def probe():
            found = await self.api.get(self.named(kind, name))
            status = {"conditions": [], **found.get("status", {})}
            assert {key: conditions(status).get(key) for key in expected} == expected, status
            assert {key: found["spec"].get(key) for key in spec} == dict(spec)
            assert clusters in (None, [each["cluster"] for each in status.get("clusters", ())])
            return found

        return await eventually(probe, timeout=20)

    async def ready(self, name="cart", **expected):
        __tracebackhide__ = True
        return await self.shows("ServiceImport", name, Ready=READY, **expected)

    async def gone(self, name="cart"):
        __tracebackhide__ = True

        async def probe():
            return await self.imported(name), await self.derived(name), await self.slices(name)

        await eventually(probe, (None, None, []), timeout=20)

    async def versions(self):
        """The resourceVersion of each object that we may write."""
        kinds = ((VERSION, "ServiceImport"), (VERSION, "ServiceExport"), ("v1", "Service"), SLICES)
        found = [each for kind in kinds for each in await self.api.items(*kind, self.name)]
        return {(o["kind"], o["metadata"]["name"]): o["metadata"]["resourceVersion"] for o in found}


def message(obj, condition):
    return next(c["message"] for c in obj["status"]["conditions"] if c["type"] == condition)


def ports_of(obj):
    return {port.get("name", ""): port["port"] for port in obj.get("spec", obj)["ports"]}
