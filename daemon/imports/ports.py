"""The filter that keeps an import's port away from a cluster that means another port by its name.

kube-proxy matches ports by name. The derived Service lists the clashes, so they outlast a restart.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from clustermesh.records import Drop, Port
from daemon.imports.decision import Decision
from kube.types import Service

WITHHELD_PORTS = "clustermesh-sync.dev/withheld-ports"
PORT_CONFLICT = "PortConflict"  # a further value of `Drop.reason`


def describe_withheld(ports: Mapping[str, Sequence[Port]]) -> str:
    """The annotation's value for each cluster's ports, as in `north/http,west/http`."""
    return ",".join(sorted(f"{cluster}/{p.name}" for cluster, own in ports.items() for p in own))


def agreed_ports(decision: Decision, service: Service, cluster: str) -> Decision:
    """Takes the withheld ports off the backends, and leaves out a backend that has no other."""
    if not (listed := service.metadata.annotations.get(WITHHELD_PORTS)):
        return decision
    withheld = set(listed.split(","))
    left = {
        ports: tuple(port for port in ports if f"{cluster}/{port.name}" not in withheld)
        for ports in {backend.ports for backend in decision.backends}
    }
    detail = "its cluster's export lost the conflict over each of its ports"
    emptied = (each.address for each in decision.backends if each.ports and not left[each.ports])
    decision = decision.without([Drop(each, PORT_CONFLICT, detail) for each in emptied])
    return decision.with_backends(
        [
            b if left[b.ports] == b.ports else replace(b, ports=left[b.ports])
            for b in decision.backends
        ]
    )
