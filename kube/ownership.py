"""Changes our part of an object's metadata, and leaves what others have added."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from kube.types import ObjectMeta, OwnerReference


def with_ours(
    meta: ObjectMeta,
    owner: OwnerReference | None,
    labels: Mapping[str, str | None],
    annotations: Mapping[str, str | None],
) -> ObjectMeta:
    """Returns `meta` with our owner, labels and annotations.

    A key whose value is None is removed. So is a key that we wrote earlier and that is not given
    now.
    """
    written, owners = meta.managed_fields, meta.owner_references
    return replace(
        meta,
        labels=_merged(meta.labels, written.labels, labels),
        annotations=_merged(meta.annotations, written.annotations, annotations),
        owner_references=with_controller(owners, owner) if owner else owners,
    )


def with_controller(
    owners: tuple[OwnerReference, ...], controller: OwnerReference
) -> tuple[OwnerReference, ...]:
    """Returns `owners` with this as the only controller. Plain owners of other kinds are kept."""
    if controller in owners:
        return owners
    return (controller, *(o for o in owners if not o.controller and o.kind != controller.kind))


def _merged(
    current: dict[str, str], written: Collection[str], wanted: Mapping[str, str | None]
) -> dict[str, str]:
    theirs = {key: value for key, value in current.items() if key not in written}
    return {key: value for key, value in {**theirs, **wanted}.items() if value is not None}
