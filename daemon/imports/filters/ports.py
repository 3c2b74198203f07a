"""The filter that removes the ports on which a cluster's export conflicts with the ServiceImport.

kube-proxy matches ports by name, so it would send traffic to a different port of the same name. The
MCS feature lists such ports in an annotation, which survives a restart.
"""

from collections.abc import Set

from msgspec.structs import replace

from clustermesh.formats.records import Drop, Port
from daemon.imports.decision import Decision
from kube.types import Service

PORT_CONFLICT = "PortConflict"  # a value of `Drop.reason`


def port_key(cluster: str, port: Port) -> str:
    """How the annotation names one cluster's port, in a list such as `north/http,west/http`."""
    return f"{cluster}/{port.name}"


def agreed_ports(
    decision: Decision, service: Service, cluster: str, withheld: Set[str]
) -> Decision:
    """Takes the withheld ports off the backends, and leaves out a backend that has no other.

    A headless Service keeps such a backend, since its clients find Pods by address and not by port.
    """
    if not withheld:
        return decision
    left = {
        ports: tuple(port for port in ports if port_key(cluster, port) not in withheld)
        for ports in {backend.ports for backend in decision.backends}
    }
    if service.spec.cluster_ip != "None":
        detail = "its cluster's export lost the conflict over each of its ports"
        emptied = (b.address for b in decision.backends if b.ports and not left[b.ports])
        decision = decision.without([Drop(each, PORT_CONFLICT, detail) for each in emptied])
    return decision.with_backends(
        [
            b if left[b.ports] == b.ports else replace(b, ports=left[b.ports])
            for b in decision.backends
        ]
    )
