"""Tracks which labels and annotations we copied from an export, and which ones others set.

managedFields record that too, but a backup drops them. So an annotation holds a digest of each
copied entry.
"""

from collections.abc import Mapping
from hashlib import sha256

from kube.types import ObjectMeta, WrittenKeys

COPIES_ANNOTATION = "clustermesh-sync.dev/copied"
DIGEST_LENGTH = 16


def written_keys(meta: ObjectMeta) -> WrittenKeys:
    """The label and annotation keys that still have the value which we gave them."""
    managed = meta.managed_fields
    if not (digests := set(meta.annotations.get(COPIES_ANNOTATION, "").split())):
        return managed

    def copied(kind: str, entries: Mapping[str, str]) -> set[str]:
        return {key for key, value in entries.items() if _digest(kind, key, value) in digests}

    return WrittenKeys(
        managed.labels | copied("label", meta.labels),
        managed.annotations | copied("annotation", meta.annotations),
    )


def as_copies(
    meta: ObjectMeta, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> tuple[dict[str, str | None], dict[str, str | None]]:
    """Computes the changes that replace our earlier copies with `labels` and `annotations`.

    A value of None removes the key. An entry that someone else has already set is not recorded as
    ours.
    """
    written = written_keys(meta)
    digests = sorted(
        _digest(kind, key, value)
        for kind, wanted, current, ours in (
            ("label", labels, meta.labels, written.labels),
            ("annotation", annotations, meta.annotations, written.annotations),
        )
        for key, value in wanted.items()
        if key in ours or current.get(key) != value
    )
    record = {COPIES_ANNOTATION: " ".join(digests) or None}
    return (
        {**dict.fromkeys(written.labels), **labels},
        {**dict.fromkeys(written.annotations), **annotations, **record},
    )


def _digest(kind: str, key: str, value: str) -> str:
    return sha256(f"{kind} {key}={value}".encode()).hexdigest()[:DIGEST_LENGTH]
