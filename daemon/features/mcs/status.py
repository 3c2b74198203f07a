"""Builds the statuses of ServiceImports and ServiceExports. It does no I/O."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from clustermesh.formats.records import HEADLESS, Export
from daemon.features.mcs.exports.memory import is_inferred
from daemon.features.mcs.exports.merge import Merged, refused_ports
from daemon.local.export_status import export_verdicts
from daemon.local.exports import Invalid
from kube.conditions import Verdict, conditions
from kube.mcs import ClusterStatus, ServiceExport, ServiceImport
from kube.types import Condition

ADDRESS_CONDITION = "ClusterSetIP"
_OURS = ("Valid", "Ready", "Conflict", ADDRESS_CONDITION)
_LONGEST_MESSAGE = 2048


def with_import_status(
    imported: ServiceImport,
    clusters: Sequence[str],
    problem: Verdict | None,
    address: Verdict | None,
) -> ServiceImport:
    """Returns the import with its status updated.

    `problem` is its Ready condition, if it is not ready. `address` is its ClusterSetIP condition.
    """
    verdicts = {"Ready": problem or (True, "Ready", "its Service is in place")}
    if address:
        verdicts[ADDRESS_CONDITION] = address
    status = replace(
        imported.status,
        clusters=tuple(map(ClusterStatus, clusters)),
        conditions=_conditions(verdicts, imported.status.conditions),
    )
    if status == imported.status:
        return imported
    # An older CRD drops this field, so it is never the only reason for a write.
    return replace(imported, status=replace(status, endpoint_slice_objects="Present"))


def with_export_status(
    export: ServiceExport, own: Export | Invalid, merged: Merged | None, problem: Verdict | None
) -> ServiceExport:
    """Returns the export with its conditions updated. `problem` is Ready, if that is false."""
    if isinstance(own, Invalid) or merged is None:
        verdicts = export_verdicts(export, own, (False, "Pending", "it has no import yet"))
    else:
        exported = True, "Exported", "this cluster's backends are in the import"
        verdicts = export_verdicts(export, own, _without_ports(own, merged) or problem or exported)
        verdicts["Conflict"] = _conflict(merged, export.status.conditions)
    current = _conditions(verdicts, export.status.conditions, export.metadata.generation)
    return replace(export, status=replace(export.status, conditions=current))


def _without_ports(own: Export, merged: Merged) -> Verdict | None:
    """The Ready condition of an export whose backends no client of the import can reach."""
    lost_all = own.ports and len(refused_ports(own.ports, merged.ports)) == len(own.ports)
    if not lost_all or merged.winner.type == HEADLESS:
        return None
    message = f"it has lost every port to an older export: use the ports of {merged.winner.cluster}"
    return False, "Failed", message


def _conflict(merged: Merged, previous: Sequence[Condition]) -> Verdict:
    if any(map(is_inferred, merged.exports)):  # an export is unknown, so keep the last condition
        for each in previous:
            if each.type == "Conflict":
                return each.status == "True", each.reason, each.message
    if not merged.conflicts:
        return False, "NoConflicts", "all exports of this name agree"
    reasons, messages = zip(*merged.conflicts, strict=True)
    return True, ",".join(reasons), "; ".join(messages)


def _conditions(
    verdicts: Mapping[str, Verdict], previous: Sequence[Condition], generation: int = 0
) -> tuple[Condition, ...]:
    """Builds our conditions, with long messages cut, and keeps those that others have added."""
    cut = {type_: (*each[:2], each[2][:_LONGEST_MESSAGE]) for type_, each in verdicts.items()}
    return conditions(cut, previous, owned=_OURS, generation=generation)
