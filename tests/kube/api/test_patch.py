"""Writing part of an object whose other fields we do not model."""

import pytest
from msgspec.structs import replace

from kube.errors import ApiError
from kube.types import SERVICES, Model, Object, Resource


class Status(Model, frozen=True):
    conditions: tuple[dict[str, str], ...] = ()


class WithStatus(Object, frozen=True):
    status: Status = Status()


async def test_a_patch_changes_what_differs_and_keeps_the_rest(control_plane, namespace, api):
    made = await namespace.service("db", labels={"a": "1", "b": "2"}, sessionAffinity="ClientIP")
    old = await control_plane.client.get(SERVICES, namespace.name, "db")
    new = replace(old, metadata=replace(old.metadata, labels={"b": "3"}))
    patched = await control_plane.client.patch(SERVICES, old, new)
    assert patched.metadata.labels == {"b": "3"}
    assert (await api.get(made))["spec"] == made["spec"]

    with pytest.raises(ApiError) as refusal:
        await control_plane.client.patch(SERVICES, old, old)
    assert refusal.value.outdated


async def test_a_status_is_written_through_its_subresource(control_plane, namespace, api):
    made, services = await namespace.service("db"), Resource("v1", "services", WithStatus)
    old = await control_plane.client.get(services, namespace.name, "db")
    condition = {"type": "Checked", "status": "True", "reason": "Test", "message": "yes"}
    condition["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    await control_plane.client.patch(
        services, old, replace(old, status=Status((condition,))), "status"
    )
    stored = await api.get(made)
    assert stored["status"] == {**made["status"], "conditions": [condition]}
    assert stored["spec"] == made["spec"]
