"""The fix that is shown for each reason why a peer is not ready, or a backend is left out."""

from clustermesh.formats.records import DropReason
from clustermesh.read.store.view import Cause
from daemon.imports.filters.addresses import Clash
from daemon.imports.filters.policy import Withheld
from daemon.imports.filters.ports import PORT_CONFLICT
from daemon.runtime.findings import RUN_DOCTOR

_WRITER_LOG = (
    "\n  kubectl -n kube-system logs deployment/clustermesh-apiserver --all-containers --tail=50"
)

_CAUSES = {
    Cause.SYNCING: "Wait until its records have been read:\n  clustermesh-sync status --wait",
    Cause.BAD_FILE: (
        "Correct the file {cluster} in the config directory (Cilium's cilium-clustermesh Secret). "
        "It is read again without a restart."
    ),
    Cause.UNREACHABLE: "Find out which of name resolution, TCP and TLS fails:" + RUN_DOCTOR,
    Cause.DENIED: (
        "Name the file after the remote's cluster.name, and give it a client certificate whose "
        "common name is an etcd user there (see clustermesh.apiserver.tls.authMode)."
    ),
    Cause.NO_CONFIG: (
        "Check that {cluster} is the remote's cluster.name, and that its clustermesh-apiserver "
        "or exporter (or the local KVStoreMesh) is running:" + _WRITER_LOG
    ),
    Cause.BAD_CONFIG: (
        "Something other than Cilium wrote that key. Restart its publisher in {cluster}:"
        "\n  kubectl -n kube-system rollout restart deployment/clustermesh-apiserver"
    ),
    Cause.NO_MARKER: (
        "The peer has not marked its data as complete. If this lasts, read the log in {cluster} "
        "(or in this cluster, with KVStoreMesh):" + _WRITER_LOG
    ),
    Cause.NO_HEARTBEAT: (
        "Its etcd answers, but nothing updates the heartbeat. Read the log in {cluster}:"
        + _WRITER_LOG
    ),
    Cause.LEASES_EXPIRING: (
        "The program that publishes its records has stopped, or cannot reach its etcd. Read the "
        "log in {cluster}:" + _WRITER_LOG
    ),
    Cause.SOURCE_EXPIRED: (
        "KVStoreMesh is healthy, but {cluster} has stopped publishing, so the cache's deletes are "
        "not applied. Read the log there:" + _WRITER_LOG
    ),
    Cause.SOURCE_UNCONFIRMED: (
        "Check that KVStoreMesh, and this Pod too, can reach the etcd that the Secret "
        "cilium-kvstoremesh names for {cluster}. KVStoreMesh logs here:" + _WRITER_LOG
    ),
}

_DROPS: dict[str, str] = {
    DropReason.INVALID_ADDRESS: "In {cluster}, put only IP addresses in the Service's endpoints.",
    DropReason.FORBIDDEN_ADDRESS: (
        "In {cluster}, give the backend an address that other clusters can reach."
    ),
    DropReason.DUPLICATE_ADDRESS: "In {cluster}, list each address once, in one spelling.",
    DropReason.INVALID_HOSTNAME: (
        "In {cluster}, make the hostname 1 to 63 lower-case letters, digits and dashes."
    ),
    DropReason.INVALID_ZONE: (
        "In {cluster}, correct the Node's topology.kubernetes.io/zone label, or the hints."
    ),
    DropReason.INVALID_PORT: "In {cluster}, correct that port of the Service or of its endpoints.",
    Clash.HELD: (
        "Traffic to it would reach the local Service. Create that Service again with another "
        "cluster IP, or replace the Pod in {cluster}; then keep the two ranges apart."
    ),
    Clash.IN_RANGE: (
        "Keep the pod range of {cluster} apart from the local service ranges. Until then, "
        "--on-cidr-overlap=warn writes such backends and =withhold leaves them out."
    ),
    PORT_CONFLICT: "In {cluster}, give the exported Service the ports of the oldest export.",
    Withheld.OUTSIDE_CIDRS: (
        "If {cluster} may use those addresses, add their range to spec.allowedCIDRs:"
        "\n  kubectl edit peerpolicy {cluster}"
    ),
    Withheld.OVER_LIMIT: (
        "They are added when {cluster} has fewer endpoints. Or raise spec.maxEndpoints:"
        "\n  kubectl edit peerpolicy {cluster}"
    ),
    Withheld.POLICY_UNREADABLE: (
        "They are added once the PeerPolicy of {cluster} can be read. Check our permissions:"
        + RUN_DOCTOR
    ),
}


def cause_fix(cause: Cause, cluster: str) -> str:
    return _CAUSES[cause].format(cluster=cluster)


def drop_fix(reason: str, cluster: str) -> str:
    return _DROPS[reason].format(cluster=cluster)
