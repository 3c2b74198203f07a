"""The entry points of the containers in compose/compose.yaml.

The containers share one volume, which has a directory for each cluster.
"""

import argparse
import asyncio
import os
import shutil
import sys
from pathlib import Path

import yaml

from kube.errors import ApiError
from lab.clients.api import Api, client_for
from lab.clusters import demo
from lab.clusters.demo import CLUSTERS, Cluster
from lab.errors import LabError
from lab.pki import Authority
from lab.servers import commands
from lab.servers.kubeconfig import write_kubeconfig
from lab.servers.peer_files import ConfigDirectory, peer_file
from lab.waiting import together

_STATE = Path("/lab")
_HOST_KUBECONFIGS = Path("/kubeconfigs")
_DEFINITIONS = Path("/crds")
_USER = 65532
_ROLES = ("etcd", "mesh-etcd", "apiserver", "controller-manager", "coredns", "exporter")


def _kubernetes(cluster: Cluster) -> Authority:
    return Authority(_STATE / cluster.name / "kubernetes-pki", "kubernetes")


def _mesh(cluster: Cluster) -> Authority:
    return Authority(_STATE / cluster.name / "mesh-pki", f"{cluster.name} mesh")


def _server(cluster: Cluster) -> str:
    return f"https://{cluster.name}-apiserver:6443"


def prepare(project: str) -> None:
    """Writes certificates and configs on the first start, and the host's kubeconfigs every time."""
    done = _STATE / "prepared"
    if not done.exists():
        for cluster in CLUSTERS.values():
            _issue(cluster, project)
        for cluster in CLUSTERS.values():
            _configure(cluster, project)
        for path in (_STATE, *_STATE.rglob("*")):
            shutil.chown(path, _USER, _USER)
        done.touch()
    owner = _HOST_KUBECONFIGS.stat()
    for cluster in CLUSTERS.values():
        authority = _kubernetes(cluster)
        path = _HOST_KUBECONFIGS / cluster.name
        published = f"https://127.0.0.1:16{cluster.id}43"
        write_kubeconfig(path, published, authority.ca, authority.identity("admin"))
        os.chown(path, owner.st_uid, owner.st_gid)


def _mesh_host(cluster: Cluster, project: str) -> str:
    # Use the container's name. The service's name stops resolving after `docker network
    # disconnect`.
    return f"{project}-{cluster.name}-mesh-etcd-1"


def _issue(cluster: Cluster, project: str) -> None:
    hosts = [f"{cluster.name}-etcd", f"{cluster.name}-apiserver", "127.0.0.1"]
    commands.issue_kubernetes_certificates(_kubernetes(cluster), hosts)
    hosts = [f"{cluster.name}-mesh-etcd", _mesh_host(cluster, project)]
    commands.issue_mesh_certificates(_mesh(cluster), cluster.name, hosts)


def _configure(cluster: Cluster, project: str) -> None:
    home, authority = _STATE / cluster.name, _kubernetes(cluster)
    kubeconfig = home / "kubeconfig"
    write_kubeconfig(kubeconfig, _server(cluster), authority.ca, authority.identity("admin"))
    corefile = commands.corefile(host="0.0.0.0", port=1053, kubeconfig=kubeconfig, probe=True)
    (home / "Corefile").write_text(corefile)
    admin = _mesh(cluster).identity(f"admin-{cluster.name}")
    endpoint = f"https://{cluster.name}-mesh-etcd:2379"
    (home / "exporter.yaml").write_text(peer_file([endpoint], admin))
    (home / "etcdctl.env").write_text(
        f"export ETCDCTL_ENDPOINTS={endpoint} ETCDCTL_CACERT={admin.ca} "
        f"ETCDCTL_CERT={admin.cert} ETCDCTL_KEY={admin.key}\n"
    )
    peers = ConfigDirectory(home / "clustermesh")
    for peer in demo.peers_of(cluster):
        endpoint = f"https://{_mesh_host(peer, project)}:2379"
        peers.add(peer.name, [endpoint], _mesh(peer).identity("remote"))


def _etcd(data: Path, authority: Authority) -> list[str]:
    flags = commands.etcd_flags(
        name=data.name,
        data=data,
        listen="0.0.0.0:2379",
        server=authority.identity("server"),
        members={data.name: "http://127.0.0.1:2380"},
        token=str(data),
    )
    return ["etcd", *flags, "--listen-metrics-urls=http://127.0.0.1:2381"]


def _command_line(role: str, cluster: Cluster) -> list[str]:
    home = _STATE / cluster.name
    match role:
        case "etcd":
            return _etcd(home / role, _kubernetes(cluster))
        case "mesh-etcd":
            return _etcd(home / role, _mesh(cluster))
        case "apiserver":
            flags = commands.apiserver_flags(
                host="0.0.0.0",
                port=6443,
                etcd_url=f"https://{cluster.name}-etcd:2379",
                server=_kubernetes(cluster).identity("server"),
            )
            strict = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement"
            return ["kube-apiserver", *flags, strict]
        case "controller-manager":
            flags = commands.controller_manager_flags(home / "kubeconfig", demo.CONTROLLERS)
            server = _kubernetes(cluster).identity("server")
            health = [f"--tls-cert-file={server.cert}", f"--tls-private-key-file={server.key}"]
            return ["kube-controller-manager", *flags, "--secure-port=10257", *health]
        case "coredns":
            return ["coredns", "-conf", str(home / "Corefile")]
        case _:
            return [
                "clustermesh-sync",
                "export",
                f"--cluster-name={cluster.name}",
                f"--cluster-id={cluster.id}",
                f"--kubeconfig={home / 'kubeconfig'}",
                f"--etcd-config={home / 'exporter.yaml'}",
            ]


async def _deploy(cluster: Cluster) -> None:
    # Imported here, so that each server's start does not pay for gRPC.
    from lab.clients.etcd_admin import EtcdAdmin
    from lab.servers.roles import enforce_roles

    identity = _mesh(cluster).identity(f"admin-{cluster.name}")
    admin = EtcdAdmin(f"{cluster.name}-mesh-etcd:2379", identity)
    try:
        await enforce_roles(admin, cluster.name)
    finally:
        await admin.close()
    async with client_for(_server(cluster), _kubernetes(cluster).identity("admin")) as client:
        api = Api(client)
        for file in _DEFINITIONS.glob("*.yaml"):
            await api.apply(yaml.safe_load(file.read_text()))
        await demo.deploy(api, cluster)
    print(f"{cluster.name} has the demo in the namespace {demo.NAMESPACE}")


async def _scale(cluster: Cluster, service: str, replicas: int) -> None:
    if not 0 <= replicas <= demo.MAX_REPLICAS:
        raise LabError(f"replicas must be 0 to {demo.MAX_REPLICAS}")
    async with client_for(_server(cluster), _kubernetes(cluster).identity("admin")) as client:
        await demo.scale(Api(client), cluster, service, replicas)
    print(f"{demo.NAMESPACE}/{service} has {replicas} Pods in {cluster.name}")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="docker compose run --rm --no-deps demo")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("deploy", help="create the demo, or put it back as it was")
    scale = actions.add_parser("scale", help="add or remove the Pods of a Service")
    scale.add_argument("cluster", choices=CLUSTERS)
    scale.add_argument("service", choices=demo.SERVICES)
    scale.add_argument("replicas", type=int)
    actions.add_parser("prepare").add_argument("project")
    become = actions.add_parser("exec")
    become.add_argument("role", choices=_ROLES)
    become.add_argument("cluster", choices=CLUSTERS)
    return parser.parse_args()


def main() -> None:
    given = _parse()
    try:
        match given.action:
            case "prepare":
                prepare(given.project)
            case "deploy":
                asyncio.run(together(*map(_deploy, CLUSTERS.values())))
            case "scale":
                asyncio.run(_scale(CLUSTERS[given.cluster], given.service, given.replicas))
            case "exec":
                argv = _command_line(given.role, CLUSTERS[given.cluster])
                # etcd 3.4 runs on Arm only when told to.
                arm = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if os.uname().machine == "aarch64" else {}
                os.execvpe(argv[0], argv, os.environ | arm)
    except (ApiError, LabError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
