"""Builds the servers' certificates, flags and configuration files. It starts nothing.

Nothing here assumes loopback, so the same functions serve processes and containers.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lab.pki import Authority, Identity, write_key

# The names in the server certificate that Cilium's chart makes.
MESH_HOSTS = ("clustermesh-apiserver.cilium.io", "*.mesh.cilium.io", "127.0.0.1", "::1")
SERVICE_RANGE = "10.96.0.0/16"
SERVICE_RANGES = f"{SERVICE_RANGE},fd00:96::/112"
APISERVER_SERVICE = "10.96.0.1"
SLICE_CONTROLLERS = ("endpointslice-controller",)
# kube-apiserver's flags for a cluster in which no Pod ever runs.
WITHOUT_NODES = (
    f"--service-cluster-ip-range={SERVICE_RANGES}",
    # Nothing needs the endpoints of the `kubernetes` Service.
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    # This plugin would refuse every Pod until a controller has made the `default` account.
    "--disable-admission-plugins=ServiceAccount",
)


def issue_mesh_certificates(authority: Authority, cluster: str, hosts: Iterable[str] = ()) -> None:
    """Issues the mesh etcd's certificate, and a client certificate for each of Cilium's users.

    They are named `server`, `remote`, `local-<cluster>` and `admin-<cluster>`.
    """
    authority.issue("clustermesh-apiserver", hosts=[*MESH_HOSTS, *hosts], stem="server")
    for user in ("remote", f"local-{cluster}", f"admin-{cluster}"):
        authority.issue(user)


def issue_kubernetes_certificates(authority: Authority, hosts: Iterable[str]) -> None:
    """Issues `server` (for the apiserver and its etcd), `admin`, and the key that signs tokens."""
    authority.issue("kubernetes", hosts=[*hosts, "kubernetes.default.svc"], stem="server")
    authority.issue("admin", groups=["system:masters"])
    write_key(authority.directory / "service-accounts.key")


def etcd_flags(
    *,
    name: str,
    data: Path,
    listen: str,
    server: Identity,
    members: Mapping[str, str],
    token: str,
) -> list[str]:
    """The flags of one etcd member.

    `members` maps each member's name to its peer URL. A new `token` gives a new etcd cluster ID.
    """
    # A lone member elects itself only after this timeout, and can never lose the vote. A shorter
    # one makes its clock tick so often that an idle etcd costs twice the CPU.
    election = 250 if len(members) == 1 else 1000
    return [
        f"--name={name}",
        f"--data-dir={data}",
        f"--listen-client-urls=https://{listen}",
        # As in Cilium, so that a client which follows the member list fails here too.
        "--advertise-client-urls=https://localhost:2379",
        f"--listen-peer-urls={members[name]}",
        f"--initial-advertise-peer-urls={members[name]}",
        f"--initial-cluster={','.join(f'{member}={url}' for member, url in members.items())}",
        f"--initial-cluster-token={token}",
        f"--election-timeout={election}",
        f"--heartbeat-interval={election // 5}",
        "--client-cert-auth",
        f"--trusted-ca-file={server.ca}",
        f"--cert-file={server.cert}",
        f"--key-file={server.key}",
        "--enable-grpc-gateway=false",
        "--logger=zap",
    ]


def apiserver_flags(
    *, host: str, port: int, etcd_url: str, server: Identity, extra: Sequence[str] = WITHOUT_NODES
) -> list[str]:
    """The flags of kube-apiserver.

    `server` must come from `issue_kubernetes_certificates`, which puts the key that signs
    ServiceAccount tokens in the same directory.
    """
    token_key = server.key.with_name("service-accounts.key")
    return [
        f"--bind-address={host}",
        f"--secure-port={port}",
        f"--etcd-servers={etcd_url}",
        f"--etcd-cafile={server.ca}",
        f"--etcd-certfile={server.cert}",
        f"--etcd-keyfile={server.key}",
        f"--tls-cert-file={server.cert}",
        f"--tls-private-key-file={server.key}",
        f"--client-ca-file={server.ca}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={token_key}",
        f"--service-account-signing-key-file={token_key}",
        "--profiling=false",
        *extra,
    ]


def flags_for_a_node(address: str, admin: Identity) -> list[str]:
    """kube-apiserver's flags for a cluster whose one node, at `address`, also runs it."""
    return [
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        f"--advertise-address={address}",
        "--kubelet-preferred-address-types=InternalIP",
        f"--kubelet-client-certificate={admin.cert}",
        f"--kubelet-client-key={admin.key}",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    ]


def controller_manager_flags(kubeconfig: Path, controllers: Sequence[str]) -> list[str]:
    return [
        f"--kubeconfig={kubeconfig}",
        f"--controllers={','.join(controllers)}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
    ]


def corefile(*, host: str, port: int, kubeconfig: Path, probe: bool = False) -> str:
    """A Corefile that serves only `cluster.local`. `probe` adds :8181/ready."""
    return f"""\
cluster.local:{port} {{
    bind {host}
    errors
    {"ready" if probe else ""}
    kubernetes cluster.local {{
        kubeconfig "{kubeconfig}" lab
    }}
}}
"""
