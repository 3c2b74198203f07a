"""Cilium's node record, of which we read only the address of the node's health endpoint."""

from clustermesh.formats.gojson import fields, scalar
from clustermesh.formats.records import RecordError
from clustermesh.formats.validate import canonical_address

HEALTH_PORT = 4240  # Cilium's default. The record does not say if it has been changed.
_MAX_BYTES = 256 * 1024


def health_address(value: bytes) -> str | None:
    """The node's health address, IPv4 if it has both. None if it has none, or is unreadable."""
    if len(value) > _MAX_BYTES:
        return None
    try:
        node = fields(value, "the node")
        return canonical_address(
            scalar(node, "IPv4HealthIP", "") or scalar(node, "IPv6HealthIP", "")
        )
    except RecordError:
        return None
