"""Checks that no two clusters of the mesh have the same ID."""

from collections.abc import Iterator, Mapping

from daemon.diagnostics.cilium import CiliumConfig
from daemon.diagnostics.doctor.steps import Fault
from daemon.runtime.findings import Finding, failure, some

_FIX = (
    "give each cluster its own ID, in the exporter's --cluster-id. With Cilium it is cluster.id, "
    "and Cilium does not connect to a cluster whose ID is in use"
)


def check_ids(
    ids: Mapping[str, int], own_id: int | None, cilium: CiliumConfig | None
) -> Iterator[tuple[str, Finding]]:
    """Yields a failure for each peer that shares its ID with another peer or with this cluster.

    An ID of 0 means that none is set.
    """
    own_id = own_id or (cilium.cluster_id if cilium else 0)
    # Without --cluster-name, this cluster's own file is checked as if it were a peer's.
    own_name = cilium.data.get("cluster-name") if cilium else None
    for name, number in ids.items():
        others = ["this cluster"] if number == own_id and name != own_name else []
        others += sorted(other for other in ids if other != name and ids[other] == number)
        if number and others:
            detail = f"its ID {number} is also that of {some(others)}"
            yield name, failure("cluster ID", Fault.DUPLICATE_ID, detail, _FIX)
