"""The conditions of a ServiceExport that the daemon and the exporter both write. It does no I/O."""

from clustermesh.formats.records import Export
from daemon.local.exports import Invalid, metadata_fault
from kube.conditions import Verdict
from kube.mcs import ServiceExport

PIN = "clustermesh-sync.dev/clusterset-ip"
NO_PUBLISHER = "NoPublisher"  # the reason of Ready=False while nothing publishes the backends


def export_verdicts(
    export: ServiceExport, own: Export | Invalid, ready: Verdict
) -> dict[str, Verdict]:
    """The export's Valid and Ready conditions. `ready` counts only if the export is valid."""
    if isinstance(own, Invalid):
        return {
            "Valid": (False, own.reason, f"{own.message}: {own.fix}"),
            "Ready": (False, "Pending", "the export is not valid"),
        }
    message = "the Service can be exported"
    if PIN in export.metadata.annotations and PIN not in export.spec.exported_annotations:
        message += f", but {PIN} counts only in spec.exportedAnnotations"
    if fault := metadata_fault(export):
        message += f"; {fault}"
    return {"Valid": (True, "Valid", message), "Ready": ready}
