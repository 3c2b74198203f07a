"""The slice annotation that keeps the original hostnames of renamed endpoints.

An endpoint has no field of its own for this: Linkerd drops one whose `targetRef` it does not know.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from kube.types import Endpoint, ObjectMeta

ANNOTATION = "clustermesh-sync.dev/source-hostnames"  # as in 10.1.0.1=pg-0,10.1.0.2=pg-1


def original_hostnames(meta: ObjectMeta) -> dict[str, str]:
    """The hostnames that a slice records, by address."""
    entries = (entry.partition("=") for entry in meta.annotations.get(ANNOTATION, "").split(","))
    return {address: hostname for address, _, hostname in entries if hostname}


def with_original_hostnames(
    meta: ObjectMeta, endpoints: Iterable[Endpoint], hostnames: Mapping[str, str]
) -> ObjectMeta:
    """Returns `meta` with the annotation set to the `hostnames` of just these endpoints."""
    addresses = (each.addresses[0] for each in endpoints) if hostnames else ()
    value = ",".join(f"{each}={hostnames[each]}" for each in addresses if each in hostnames)
    if meta.annotations.get(ANNOTATION, "") == value:
        return meta
    others = {key: text for key, text in meta.annotations.items() if key != ANNOTATION}
    return replace(meta, annotations=others | {ANNOTATION: value} if value else others)
