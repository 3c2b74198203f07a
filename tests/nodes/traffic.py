"""Steady requests in every direction between clusters.

The namespace `from-west` has Pods in west only, and `from-east` in east only. Each has the
Services `web`, with a cluster IP, and `db`, which is headless. `traffic_to_imports` exports `web`
alone.
"""

from contextlib import AsyncExitStack, asynccontextmanager

from lab.clusters.multicluster import ZONE
from lab.nodes import workloads
from lab.waiting import together
from tests.nodes import verdicts
from tests.support.waits import eventually

PORTS = {"web": 80, "db": workloads.PORT}
REPLICAS = 2
# Each stream sends at most ten requests a second, for at most half an hour.
_BOUNDS = {"period": 0.1, "count": 18_000}


async def answered_by(stream, *clusters):
    """Waits until a run of requests is answered by just these clusters."""

    async def latest():
        return {reply.error or reply.cluster for reply in await stream.more(25)}

    await eventually(latest, set(clusters), timeout=120)


async def only_answered_by(stream, *clusters):
    """Fails unless the next requests are all answered, and by just these clusters."""
    assert {reply.error or reply.cluster for reply in await stream.more(40)} == set(clusters)


class Traffic:
    """`streams` is by (the client's cluster, the Pods' cluster, the Service).

    One inside each cluster is the control: if that fails too, the fault is not the mesh's.
    """

    def __init__(self, mesh, streams):
        self.mesh = mesh
        self.streams = streams

    @asynccontextmanager
    async def unbroken(self):
        """Fails if any request does, or any verdict changes, during the block or just after it."""
        await self.start_counting()
        # A wrong verdict would fail no request here, since a Service's last endpoints are spared.
        async with verdicts.unchanged(*self.mesh.clusters.values()):
            yield
            await together(*(stream.more(10) for stream in self.streams.values()))
        assert not any(stream.ended for stream in self.streams.values())
        failures = {route: s.failures for route, s in self.streams.items() if s.failures}
        assert not failures
        for (_, source, _), stream in self.streams.items():
            assert set(stream.counts) == {source}
        print(f"{sum(len(s.replies) for s in self.streams.values())} requests, none failed")

    async def follows(self):
        """Adds a Pod in each cluster, and waits until it answers the others.

        Slices that nobody updates any more would also fail no request.
        """
        await together(*map(self._add_pod, self.mesh.clusters))

    async def reaches_every_pod(self, source, service, but=frozenset()):
        names = await self._ready_pods(source, service) - but
        assert names
        for client in set(self.mesh.clusters) - {source}:
            stream = self.streams[client, source, service]
            await eventually(lambda s=stream: names - s.pods, set(), timeout=90)

    async def _ready_pods(self, source, service):
        pods = await self.mesh.clusters[source].pods(f"from-{source}", f"app={service}")
        return {pod["metadata"]["name"] for pod in pods if workloads.is_ready(pod)}

    async def _add_pod(self, source):
        old = await self._ready_pods(source, "web")
        cluster, namespace = self.mesh.clusters[source], f"from-{source}"
        (deployment,) = await cluster.api.items("apps/v1", "Deployment", namespace)
        await cluster.scale(
            namespace, f"deployment/web-{source}", deployment["spec"]["replicas"] + 1
        )
        await self.reaches_every_pod(source, "web", but=old)

    async def start_counting(self):
        """Forgets the replies so far, once kube-proxy and CoreDNS know the slices."""

        async def answered(stream):
            assert [reply.error for reply in await stream.more(3)] == [""] * 3
            return True

        await together(*(eventually(lambda s=s: answered(s)) for s in self.streams.values()))
        for stream in self.streams.values():
            stream.replies.clear()


@asynccontextmanager
async def running_traffic(mesh):
    await together(
        *(
            mesh.deploy(f"from-{source}", service, {source: REPLICAS}, headless=service == "db")
            for source in mesh.clusters
            for service in PORTS
        )
    )
    async with AsyncExitStack() as stack:
        streams = {
            (client, source, service): await stack.enter_async_context(
                cluster.requests(f"{service}.from-{source}", port, **_BOUNDS)
            )
            for client, cluster in mesh.clusters.items()
            for source in mesh.clusters
            for service, port in PORTS.items()
            if client != source or service == "web"
        }
        yield Traffic(mesh, streams)


@asynccontextmanager
async def traffic_to_imports(mesh):
    """Requests from each cluster to a Service that only one other has, once all are answered."""
    await together(*(mesh.export(f"from-{name}", "web", {name: 1}) for name in mesh.clusters))
    async with AsyncExitStack() as stack:
        streams = {
            (client, source, "web"): await stack.enter_async_context(
                cluster.requests(f"web.from-{source}.svc.{ZONE}", **_BOUNDS)
            )
            for client, cluster in mesh.clusters.items()
            for source in mesh.clusters
            if client != source
        }
        traffic = Traffic(mesh, streams)
        await traffic.start_counting()
        yield traffic
