"""ServiceExports that keep changing, and the check that no ClusterSet IP changes hands."""

import asyncio
from collections import Counter
from contextlib import suppress
from ipaddress import ip_address, ip_network

import aiohttp
import msgspec

from kube.errors import ApiError
from kube.mcs import DERIVED_SERVICE_ANNOTATION, service_names
from lab.clients import objects
from lab.clients.api import collection
from lab.servers.peer import EXPORTS
from lab.waiting import together
from tests.support.exporting import endpoint_slice
from tests.support.importing import VERSION

NAMESPACE = "exports"
NAMES = [f"import-{number}" for number in range(12)]
# So small that several names have the same first choice.
RANGE = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "ServiceCIDR",
    "metadata": {"name": "clusterset"},
    "spec": {"cidrs": ["10.112.0.0/27"]},
}

EXPORTED_HERE = NAMES[::5]
LOCAL_RANGE = ip_network("10.9.0.0/16")
# The test's own Services name their addresses, or the apiserver might pick an import's for one.
ALIASES = {f"alias-{number}": f"10.96.0.{20 + number}" for number in range(3)}

_IMPORT_OF = {service: name for name in NAMES for service in service_names(NAMESPACE, name)}
_CHANGES_PER_SECOND = 0.7
_DELETES_PER_SECOND = 0.5


def backends(cluster_id, name):
    """A cluster's backends for an import. Peers publish them even while they do not export it."""
    return [f"10.{cluster_id}.{200 + NAMES.index(name)}.{host}" for host in (1, 2)]


async def export_here(api):
    """Exports the importing cluster's own Services, and returns the backends of each."""
    exported = {name: backends(9, name) for name in EXPORTED_HERE}
    for number, (name, addresses) in enumerate(exported.items()):
        service = objects.global_service(
            NAMESPACE, name, headless=False, clusterIP=f"10.96.0.{30 + number}"
        )
        metadata = {"namespace": NAMESPACE, "name": name}
        await api.create(service | {"metadata": metadata})
        await api.create(endpoint_slice(NAMESPACE, name, f"{name}-a", addresses))
        await api.create({"apiVersion": VERSION, "kind": "ServiceExport", "metadata": metadata})
    return exported


class Exports:
    """One peer's exports. `records` changes before etcd does."""

    def __init__(self, peer, rng):
        self._peer, self._rng = peer, rng
        # A third of the names are its own, and it shares half of those with the next peer.
        self._names = NAMES[peer.cluster_id % 3 :: 3] + NAMES[(peer.cluster_id + 2) % 3 :: 6]
        self.records = {name: peer.export_record(NAMESPACE, name) for name in self._names}

    async def publish(self):
        await self._peer.put_many(self.records.values(), EXPORTS)
        await self._peer.write_marker(EXPORTS)

    async def churn(self, writer):
        """Exports come and go, and change their type and ports."""
        rng = self._rng
        while True:
            await asyncio.sleep(rng.expovariate(_CHANGES_PER_SECOND))
            async with writer:
                name = rng.choice(self._names)
                if name in self.records and rng.random() < 0.5:
                    del self.records[name]
                    await self._peer.unexport(NAMESPACE, name)
                else:
                    kind = "Headless" if rng.random() < 0.25 else "ClusterSetIP"
                    ports = {"http": rng.choice((80, 81))}
                    self.records[name] = self._peer.export_record(NAMESPACE, name, ports, type=kind)
                    await self._peer.put_many([self.records[name]], EXPORTS)


async def delete_derived_services(api, rng):
    while True:
        await asyncio.sleep(rng.expovariate(_DELETES_PER_SECOND))
        metadata = {"namespace": NAMESPACE, "name": rng.choice(list(_IMPORT_OF))}
        with suppress(ApiError):  # The apiserver may be down on purpose.
            await api.delete({"apiVersion": "v1", "kind": "Service", "metadata": metadata})


async def wrong_imports(site, api, exports):
    """How the imports differ from the exports, and their addresses from their Services'."""
    imports = {
        i["metadata"]["name"]: i for i in await api.items(VERSION, "ServiceImport", NAMESPACE)
    }
    services = {
        each["metadata"]["name"]: each["spec"]["clusterIPs"]
        for each in await api.items("v1", "Service", NAMESPACE)
    }
    found = []
    for name in NAMES:
        types = {each.records[name]["type"] for each in exports if name in each.records}
        if name in EXPORTED_HERE:
            types.add("ClusterSetIP")
        imported = imports.get(name, {"metadata": {"annotations": {}}, "spec": {}})
        spec = imported["spec"]
        held = services.get(imported["metadata"]["annotations"].get(DERIVED_SERVICE_ANNOTATION), ())
        if spec.get("type") not in (types or {None}):
            found.append(f"{site} has {name} as {spec.get('type')}, but its exports are {types}")
        elif spec.get("type") == "ClusterSetIP" and not set() < set(spec.get("ips", ())) <= set(
            held
        ):
            found.append(f"{site} has {name} at {spec.get('ips')}, and its Service at {held}")
    return found


class AddressWatch:
    """Takes the events of one cluster's imports and Services, and reports an address that moves.

    No import is away for ten minutes, and only the daemon deletes one. So once an import has named
    an address, it must never name another, and nothing but its own Service may ever hold that one.
    """

    def __init__(self, site, report):
        self.seen = Counter()
        self._site, self._report = site, report
        self._owners = {}  # address to the import that first named it
        self._addresses = {}  # import and IP version to that address
        self._held = {}  # Service to its present addresses
        self._last_holders = {}  # address to the Service that has it, or had it last
        self._away = set()  # imports that have had an address, and now name none

    async def follow(self, api):
        await together(
            _follow(api, collection(VERSION, "ServiceImport", NAMESPACE), self.on_import),
            _follow(api, collection("v1", "Service", NAMESPACE), self.on_service),
        )

    async def unheld(self, api):
        """Each import's address that the apiserver would now give to any Service that asks."""
        taken = await api.items("networking.k8s.io/v1", "IPAddress")
        free = self._owners.keys() - {each["metadata"]["name"] for each in taken}
        return [f"in {self._site}, nothing holds {self._owners[ip]}'s {ip}" for ip in sorted(free)]

    def on_import(self, event, imported):
        name = imported["metadata"]["name"]
        addresses = () if event == "DELETED" else imported["spec"].get("ips") or ()
        if not addresses and name in self._owners.values():
            self._away.add(name)
        elif name in self._away:
            self._away.remove(name)
            self.seen["imports that returned"] += 1
        for address in addresses:
            first = self._addresses.setdefault((name, ip_address(address).version), address)
            if first != address:
                self._report(f"{self._site} moved {name} from {first} to {address}")
            if (owner := self._owners.setdefault(address, name)) != name:
                self._report(f"{self._site} gave {owner}'s address {address} to {name}")
        self._check_holders()

    def on_service(self, event, service):
        name = service["metadata"]["name"]
        self._held[name] = () if event == "DELETED" else service["spec"]["clusterIPs"]
        self.seen["imports' Services deleted"] += event == "DELETED" and name in _IMPORT_OF
        for address in self._held[name]:
            if address != "None":
                moved = self._last_holders.get(address, name) != name
                self.seen["addresses that moved to a renamed Service"] += moved
                self._last_holders[address] = name
        self._check_holders()

    def _check_holders(self):
        for service, addresses in self._held.items():
            for address in self._owners.keys() & addresses:
                if (owner := self._owners[address]) != _IMPORT_OF.get(service):
                    self._report(f"in {self._site}, Service {service} holds {owner}'s {address}")


async def _follow(api, path, on_event):
    """Watches for ever. After the apiserver has lost the history, it starts from what exists."""
    revision, present = "", {}
    while True:
        with suppress(ApiError):
            if not revision:
                listing = await api.request("GET", path)
                listed = {each["metadata"]["name"]: each for each in listing["items"] or ()}
                for name in present.keys() - listed.keys():
                    on_event("DELETED", present[name])
                for each in listed.values():
                    on_event("LISTED", each)
                revision, present = listing["metadata"]["resourceVersion"], listed
            watch = f"{path}?watch=true&resourceVersion={revision}"
            async with api.client.open("GET", watch, aiohttp.ClientTimeout(connect=10)) as response:
                async for line in response.content:
                    event = msgspec.json.decode(line)
                    if event["type"] == "ERROR":
                        revision = ""
                        break
                    metadata = event["object"]["metadata"]
                    revision = metadata["resourceVersion"]
                    present[metadata["name"]] = event["object"]
                    if event["type"] == "DELETED":
                        del present[metadata["name"]]
                    on_event(event["type"], event["object"])
        await asyncio.sleep(0.05)
