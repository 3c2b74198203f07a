"""Shows an import by its own name. The debug API's `name` is the hashed one of its Service."""

from daemon.debug.v1 import debug_pb2 as pb
from kube.cache.store import Name
from kube.mcs import is_derived_name

Named = pb.ServiceSummary | pb.Difference | pb.Unknown | pb.Event | pb.RejectedRecord


def import_of(row: Named) -> Name | None:
    return (row.namespace, row.import_name) if row.import_name else None


def kind_of(row: Named) -> str:
    return "import" if is_derived_name(row.name) else "alias" if row.import_name else "global"


def name_of(row: Named) -> str:
    return (kind_of(row) == "import" and row.import_name) or row.name


def title_of(row: Named) -> str:
    """Such as "shop/db", or "shop/cart (import)", since a Service can have the same name."""
    suffix = " (import)" if kind_of(row) == "import" else ""
    return f"{row.namespace}/{name_of(row) or '*'}{suffix}"


def order_of(row: pb.ServiceSummary | pb.Difference) -> tuple[str, ...]:
    return row.namespace, name_of(row), kind_of(row), row.cluster
