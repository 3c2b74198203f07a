"""A real cluster of a joined mesh, with the exporter and the daemon as `join` installs them."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from bench.local import Local, for_each, local_cluster
from bench.remote import NAMESPACE
from bench.scenarios.dns import install_crds
from clustermesh.peers.anchors import Anchors
from clustermesh.peers.authority import SERVER_NAME, KeyPair, issue, new_authority
from clustermesh.peers.etcd_config import EtcdConfig, Target
from clustermesh.peers.tls import Credentials
from daemon.local.mesh.peer import CA_SECRET, IDENTITY, PEERS
from kube.mcs import SERVICE_EXPORTS
from lab.clients import objects
from lab.clients.api import Json
from lab.host.ports import LOOPBACK
from lab.servers.daemons import Daemon
from lab.servers.member import MeshExporter, OwnEtcd

_RELEASE_NAMESPACE = "default"
_CA_LIFETIME, _CERTIFICATE_LIFETIME = timedelta(days=3650), timedelta(days=1)
_MCS = "--clustermesh-enable-mcs-api"


class _Pem(NamedTuple):
    content: bytes

    def read_bytes(self) -> bytes:
        return self.content


@dataclass(frozen=True)
class Identity:
    """What a cluster's Peer says about it, and its CA's key."""

    name: str
    cluster_id: int
    port: int
    authority: KeyPair

    @property
    def endpoint(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    def certificate(self) -> KeyPair:
        return issue(self.authority, self.name, _CERTIFICATE_LIFETIME)

    def reading(self, other: "Identity") -> EtcdConfig:
        """How this cluster's daemon would connect to the other's listener."""
        own, trusted = self.certificate(), Anchors(other.name, (other.authority.certificate,))
        return EtcdConfig(
            (Target(SERVER_NAME, other.port, True, LOOPBACK, is_member=True),),
            Credentials(_Pem(own.certificate_pem), _Pem(own.key_pem), trusted),
        )

    def as_peer(self) -> Json:
        ca = self.authority.certificate_pem.decode()
        spec = {"clusterID": self.cluster_id, "endpoints": [self.endpoint], "ca": ca}
        kind = {"apiVersion": PEERS.group_version, "kind": "Peer"}
        return {**kind, "metadata": {"name": self.name}, "spec": spec}


def new_identity(name: str, cluster_id: int, port: int) -> Identity:
    return Identity(name, cluster_id, port, new_authority(name, _CA_LIFETIME))


class JoinedCluster:
    """One cluster and its exporter's etcd. The caller starts the exporter and the daemon."""

    def __init__(self, identity: Identity, local: Local, etcd: OwnEtcd) -> None:
        self.identity = identity
        self.local = local
        self.etcd = etcd
        self.api = local.plane.api

    def exporter(self, *flags: str) -> MeshExporter:
        plane, identity = self.local.plane, self.identity
        return MeshExporter(
            plane.directory / "exporter.log",
            self.etcd,
            cluster=identity.name,
            cluster_id=identity.cluster_id,
            kubeconfig=plane.kubeconfig,
            namespace=_RELEASE_NAMESPACE,
            port=identity.port,
            flags=[_MCS, f"--mesh-endpoints={identity.endpoint}", *flags],
        )

    def daemon(self, *flags: str) -> Daemon:
        plane = self.local.plane
        return Daemon(
            plane.directory / "daemon.log",
            config=plane.directory / "no-peer-files",
            kubeconfig=plane.kubeconfig,
            cluster=self.identity.name,
            flags=["--mesh", _MCS, f"--lease-namespace={_RELEASE_NAMESPACE}", *flags],
        )

    def etcd_files_mib(self) -> float:
        """The size of etcd's files, which a Pod keeps in memory."""
        return sum(each.stat().st_blocks for each in self.etcd.directory.rglob("*")) * 512 / 2**20

    async def export(self, names: Iterable[str], *, select_pods: bool = False) -> None:
        """Creates and exports a Service of each name. Its Pods have the label `app: NAME`."""

        async def create(name: str) -> None:
            metadata = {"metadata": {"namespace": NAMESPACE, "name": name}}
            selector = {"app": name} if select_pods else None
            service = objects.global_service(NAMESPACE, name, headless=False, selector=selector)
            created = await self.api.create(service | metadata)  # which leaves it not global
            self.local.service_uids[name] = created["metadata"]["uid"]
            kind = {"apiVersion": SERVICE_EXPORTS.group_version, "kind": "ServiceExport"}
            await self.api.create(kind | metadata)

        await for_each(names, create)


@asynccontextmanager
async def joined_cluster(
    directory: Path, identity: Identity, controllers: Sequence[str] = ()
) -> AsyncIterator[JoinedCluster]:
    """Starts a cluster that has the chart's CRDs, its CA and an etcd for its exporter."""
    async with (
        local_cluster(directory, (), controllers) as local,
        OwnEtcd(directory / "own-etcd.log") as etcd,
    ):
        ca = identity.authority
        keys = {"ca.crt": ca.certificate_pem.decode(), "ca.key": ca.key_pem.decode()}
        for kind, name, fields in (
            ("Secret", CA_SECRET, {"stringData": keys}),
            ("ConfigMap", IDENTITY, {}),
        ):
            metadata = {"namespace": _RELEASE_NAMESPACE, "name": name}
            await local.plane.api.create(
                {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
            )
        await install_crds(local)
        yield JoinedCluster(identity, local, etcd)
