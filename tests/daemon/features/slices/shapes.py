"""Short ways to ask what a daemon did and what its slices say."""

from dataclasses import dataclass

from tests.support.waits import eventually

LONG_CLUSTER = "c" * 32


@dataclass
class Mesh:
    daemon: object
    peers: dict

    def __getitem__(self, name):
        return self.peers[name]

    async def wait_for_peers(self):
        for name in self.peers.keys() - {"local"}:
            await self.daemon.wait_for_log("cluster is ready", cluster=name)

    async def syncs(self):
        return await self.daemon.metric("clustermesh_sync_endpoint_slice_syncs") or 0

    async def resync(self, api, service):
        """Has the daemon look at the Service again, and waits until it has."""
        before = await self.syncs()
        await api.patch(service, {"metadata": {"annotations": {"resync": str(before)}}})

        async def looked():
            return await self.syncs() > before

        await eventually(looked)


def writes(daemon, namespace):
    """From the log, since an update that changes nothing makes no watch event."""
    lines = daemon.logs(namespace=namespace.name, level="debug")
    return [line["event"].split()[0] for line in lines if line["event"].endswith("d slice")]


async def endpoints(namespace, service, cluster=""):
    """By address, each with its slice's ports."""
    return {
        endpoint["addresses"][0]: endpoint | {"ports": each["ports"] or []}
        for each in await namespace.slices(service, cluster)
        for endpoint in each["endpoints"] or ()
    }


async def column(namespace, service, field):
    found = await endpoints(namespace, service)
    return {address: endpoint.get(field) for address, endpoint in found.items()}


async def sizes(namespace, service):
    slices = await namespace.slices(service)
    return sorted((each["addressType"], len(each["endpoints"] or ())) for each in slices)


async def annotate(api, obj, annotations):
    await api.patch(obj, {"metadata": {"annotations": annotations}})


def many_addresses(count):
    return [f"10.1.{n // 250}.{n % 250 + 1}" for n in range(count)]
