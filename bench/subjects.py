"""The slice writers that are compared: the daemon, Cilium's operator, or the benchmark itself."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec

from bench.local import Local, for_each, local_cluster
from bench.measure import Start, launch, until_all_written
from bench.remote import NAMESPACE, Load, Remotes, Source, remotes
from kube.types import Model
from lab.clients.api import Json, collection
from lab.clients.slices import CLUSTER_LABEL, MANAGER, MANAGER_LABEL, SERVICE_LABEL, SLICES
from lab.host.ports import LOOPBACK, free_port
from lab.host.process import Process
from lab.servers.daemons import Daemon

_TUNED = (
    "--clustermesh-endpoint-updates-batch-period=0s",
    "--clustermesh-concurrent-service-endpoint-syncs=16",
    "--operator-k8s-client-qps=5000",
    "--operator-k8s-client-burst=5000",
)
_CONDITIONS = {"ready": True, "serving": True, "terminating": False}
_RESERVE = {"ready": False, "serving": True, "terminating": True}


class _Revision(Model, frozen=True):
    resource_version: str


class _Written(Model, frozen=True):
    metadata: _Revision


def daemon(local: Local, mesh: Remotes, *flags: str) -> Daemon:
    plane = local.plane
    return Daemon(
        plane.directory / "daemon.log",
        config=mesh.config,
        kubeconfig=plane.kubeconfig,
        flags=flags,
    )


@asynccontextmanager
async def synced(
    directory: Path, load: Load, *, cached: bool = False
) -> AsyncIterator[tuple[Local, Remotes, Daemon, Start]]:
    """Starts the peers, a local cluster and a daemon, and yields once every slice is written."""
    async with (
        remotes(directory, load, cached=cached) as mesh,
        local_cluster(directory / "local", load.names) as local,
    ):
        process = daemon(local, mesh)
        try:
            yield (
                local,
                mesh,
                process,
                await until_all_written(local, mesh.sources, launch(process)),
            )
        finally:
            await process.kill()


def operator(local: Local, mesh: Remotes, program: Path) -> Process:
    """Cilium's operator, tuned for speed."""
    argv = [
        str(program),
        "--ipam=kubernetes",
        "--cluster-id=1",
        "--cluster-name=local",
        "--clustermesh-enable-endpoint-sync",
        f"--clustermesh-config={mesh.config}",
        f"--k8s-kubeconfig-path={local.plane.kubeconfig}",
        "--k8s-namespace=default",
        "--identity-allocation-mode=crd",
        "--enable-gops=false",
        f"--operator-api-serve-addr={LOOPBACK}:{free_port()}",
        f"--operator-prometheus-serve-addr={LOOPBACK}:{free_port()}",
        *_TUNED,
    ]
    return Process("cilium-operator", argv, local.plane.directory / "operator.log")


class Floor:
    """The baseline: it writes each slice directly, with no controller in between."""

    def __init__(self, local: Local, manager: str = MANAGER) -> None:
        self._local = local
        self._manager = manager
        self._revisions: dict[Source, str] = {}

    async def write_all(self, sources: list[Source]) -> None:
        await for_each(sources, self.write)

    async def write(self, source: Source, *, reserve: bool = False) -> None:
        body = self._slice(source, _RESERVE if reserve else _CONDITIONS)
        method, path = "POST", collection(*SLICES, NAMESPACE)
        if source in self._revisions:
            method, path = "PUT", f"{path}/{body['metadata']['name']}"
            body["metadata"]["resourceVersion"] = self._revisions[source]
        answer = await self._local.plane.client.request(method, path, body)
        self._revisions[source] = msgspec.json.decode(
            answer, type=_Written
        ).metadata.resource_version

    def _slice(self, source: Source, conditions: Json) -> Json:
        name, cluster = source.service, source.peer.name
        owner = {"apiVersion": "v1", "kind": "Service", "name": name}
        owner["uid"] = self._local.service_uids[name]
        # An exporter takes a slice with this label for an imported one, and leaves it out.
        source_label = {CLUSTER_LABEL: cluster} if self._manager == MANAGER else {}
        return {
            "metadata": {
                "name": f"{name}-{cluster}",
                "labels": {
                    SERVICE_LABEL: name,
                    MANAGER_LABEL: self._manager,
                    **source_label,
                    "service.kubernetes.io/headless": "",
                },
                "ownerReferences": [{**owner, "controller": True, "blockOwnerDeletion": True}],
            },
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8080, "protocol": "TCP"}],
            "endpoints": [{"addresses": [a], "conditions": conditions} for a in source.addresses],
        }
