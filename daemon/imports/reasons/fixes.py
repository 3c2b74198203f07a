"""The fix that is shown for each reason why a peer is not ready, or a backend is left out."""

from clustermesh.formats.records import DropReason
from clustermesh.read.store.view import Cause, Problem
from daemon.imports.filters.addresses import Clash
from daemon.imports.filters.pod_ranges import FOREIGN_RANGE
from daemon.imports.filters.policy import Withheld
from daemon.imports.filters.ports import PORT_CONFLICT
from daemon.runtime.findings import CURRENT_CONTEXT, RUN_DOCTOR

JOIN_ANOTHER = (
    "Run `clustermesh-sync join` with the contexts of both clusters. If another team has the other "
    "one, exchange Peers with them. This prints ours:"
    f"\n  clustermesh-sync join --context {CURRENT_CONTEXT} --dry-run -o yaml"
)

_JOIN_BOTH = f"\n  clustermesh-sync join --context {CURRENT_CONTEXT} --context {{cluster}}"
_PRINT_PEER = "\n  clustermesh-sync join --context {cluster} --dry-run -o yaml"
# These look in every namespace, since we do not know where a peer has installed its programs.
_EXPORTER_PODS = (
    "\n  kubectl --context {cluster} get pods -A "
    "-l app.kubernetes.io/name=clustermesh-sync,app.kubernetes.io/component=exporter"
)
# A peer that has a file may be published by Cilium or by our exporter.
_WRITER_PODS = (
    "\n  kubectl --context {cluster} get pods -A "
    "-l 'app.kubernetes.io/name in (clustermesh-apiserver,clustermesh-sync)'"
)
_KVSTOREMESH_PODS = "\n  kubectl get pods -A -l k8s-app=clustermesh-apiserver"

_CAUSES = {
    Cause.SYNCING: "Wait until its records have been read:\n  clustermesh-sync status --wait",
    Cause.BAD_FILE: (
        "Correct the file {cluster} in the config directory (with Cilium, the Secret "
        "cilium-clustermesh). It is read again without a restart."
    ),
    Cause.UNREACHABLE: "Find out which of name resolution, TCP and TLS fails:" + RUN_DOCTOR,
    Cause.DENIED: (
        "Name the file after the remote cluster, and give it a client certificate whose common "
        "name is an etcd user there (with Cilium, see clustermesh.apiserver.tls.authMode)."
    ),
    Cause.NO_CONFIG: (
        "Check that the remote cluster calls itself {cluster}, and that its publisher (with "
        "KVStoreMesh, that of the importing cluster too) is running:" + _WRITER_PODS
    ),
    Cause.BAD_CONFIG: (
        "Something other than its publisher wrote that key. In {cluster}, restart the publisher, "
        "whose Pods this finds:" + _WRITER_PODS
    ),
    Cause.NO_MARKER: (
        "The peer has not marked its data as complete. If this lasts, read the log of its "
        "publisher (with KVStoreMesh, the importing cluster's), whose Pods this finds:"
        + _WRITER_PODS
    ),
    Cause.NO_HEARTBEAT: (
        "Its etcd answers, but nothing updates the heartbeat. In {cluster}, read the log of the "
        "publisher, whose Pods this finds:" + _WRITER_PODS
    ),
    Cause.LEASES_EXPIRING: (
        "The program that publishes its records has stopped, or cannot reach its etcd. In "
        "{cluster}, read the log of the publisher, whose Pods this finds:" + _WRITER_PODS
    ),
    Cause.SOURCE_EXPIRED: (
        "KVStoreMesh is healthy, but {cluster} has stopped publishing, so the cache's deletes are "
        "not applied. Read the log of the publisher there, whose Pods this finds:" + _WRITER_PODS
    ),
    Cause.SOURCE_UNCONFIRMED: (
        "Check that KVStoreMesh, and this Pod too, can reach the etcd that the Secret "
        "cilium-kvstoremesh names for {cluster}. Read the log of these Pods:" + _KVSTOREMESH_PODS
    ),
}

# For a peer that has a Peer object. Our exporter publishes it, and it may have no Cilium.
_MEMBER_CAUSES = {
    Cause.REFUSED: "Its Accepted condition has the fix:\n  kubectl describe peer {cluster}",
    Cause.NO_CERTIFICATE: (
        "This cluster's CA is in the Secret clustermesh-sync-ca, which the exporter fills and the "
        "daemon must be allowed to read. See what is missing:\n  clustermesh-sync status"
    ),
    Cause.UNRESOLVED: (
        "Correct spec.endpoints, or the importing cluster's DNS. Compare with:" + _PRINT_PEER
    ),
    Cause.UNREACHABLE: (
        "Check that spec.endpoints is its present address, and that routes, firewalls and "
        "NetworkPolicies let our Pods reach it. Its load balancer is internal by default. "
        "This shows its address:\n  kubectl --context {cluster} get services -A "
        "--field-selector metadata.name=clustermesh-sync-mesh"
    ),
    Cause.PORT_CLOSED: (
        "Check the port in spec.endpoints, and that an exporter Pod is ready in {cluster}:"
        + _EXPORTER_PODS
    ),
    Cause.NO_HANDSHAKE: (
        "Either no exporter in {cluster} is up to date, or something else has that port. "
        "Check spec.endpoints, and in {cluster}:" + _EXPORTER_PODS
    ),
    Cause.UNTRUSTED: (
        "Either spec.ca is an old CA of {cluster}, or another cluster has that address. Apply here "
        "the Peer that {cluster} prints:" + _PRINT_PEER
    ),
    Cause.REJECTED: (
        "{cluster} has no accepted Peer for this cluster, or one with an old CA of ours. This "
        "gives each cluster the other's present Peer:" + _JOIN_BOTH
    ),
    Cause.EXPIRED: (
        "Certificates renew themselves, so compare the clocks of the Nodes here and in {cluster}. "
        "If a CA has expired, replace it with `clustermesh-sync rotate`."
    ),
    Cause.NOT_YET_VALID: (
        "The clocks here and in {cluster} differ by over an hour. Correct the time on the Nodes "
        "that have it wrong."
    ),
    Cause.DENIED: (
        "Its exporter lets every Peer read, so spec.endpoints may be another etcd. Compare with:"
        + _PRINT_PEER
    ),
    Cause.NO_CONFIG: (
        "Check that the Peer has the name that its cluster gives itself:" + _PRINT_PEER
    ),
    **dict.fromkeys(
        (Cause.BAD_CONFIG, Cause.NO_MARKER, Cause.NO_HEARTBEAT, Cause.LEASES_EXPIRING),
        "Its etcd answers, but its exporter is not publishing. In {cluster}, read the log of "
        "these Pods:" + _EXPORTER_PODS,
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
    FOREIGN_RANGE: (
        "Traffic to it would reach the other cluster. Keep the clusters' Pod ranges apart, or "
        "correct spec.podCIDRs in the Peer that has this range:\n  kubectl edit peers"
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


def cause_fix(cause: Cause, cluster: str, *, is_member: bool = False) -> str:
    fixes = _CAUSES | _MEMBER_CAUSES if is_member else _MEMBER_CAUSES | _CAUSES
    return fixes[cause].format(cluster=cluster)


def problem_fix(problem: Problem, cluster: str, *, is_member: bool) -> str:
    return problem.fix or cause_fix(problem.cause, cluster, is_member=is_member)


def copy_peer(cluster: str) -> str:
    return f"Apply the Peer that {cluster} prints:" + _PRINT_PEER.format(cluster=cluster)


def join_both(cluster: str) -> str:
    return "Give each cluster the other's present Peer:" + _JOIN_BOTH.format(cluster=cluster)


def removal(cluster: str, *, was_member: bool) -> tuple[str, str]:
    """Why a cluster is no longer a peer, and what undoes that. Both are parts of a sentence."""
    if was_member:
        return "its Peer has been deleted", f"apply the Peer {cluster} again"
    return "its file is no longer in the config directory", f"put the file {cluster} back"


def drop_fix(reason: str, cluster: str) -> str:
    return _DROPS[reason].format(cluster=cluster)
