"""Slices that a move wrote ahead of their Service are held only until the move has ended."""

import pytest
from msgspec.structs import replace

from daemon.imports.decision import Action
from daemon.imports.pairs import Pair
from daemon.local.annotations import IMPORT, MESH_MANAGER
from kube.mcs import SOURCE_CLUSTER_LABEL, service_names
from kube.types import (
    MANAGED_BY_LABEL,
    SERVICE_NAME_LABEL,
    EndpointSlice,
    ObjectMeta,
    OwnerReference,
)
from tests.daemon.imports.world import World

NEW, OLD = service_names("shop", "cart")
PAIR = Pair("shop", NEW, "east")


@pytest.mark.parametrize("annotations", [{IMPORT: "cart"}, {}], ids=["as written", "stripped"])
async def test_the_hold_ends_with_the_old_service(tmp_path, annotations):
    world = World(tmp_path, ["east"])
    for name in (NEW, OLD):
        world.annotate({}, name=name)
    labels = {SERVICE_NAME_LABEL: NEW, SOURCE_CLUSTER_LABEL: "east", MANAGED_BY_LABEL: MESH_MANAGER}
    owners = (OwnerReference("multicluster.x-k8s.io/v1beta1", "ServiceImport", "cart", "uid"),)
    meta = ObjectMeta("staged", "shop", "staged", "1", labels=labels, annotations=annotations)
    staged = EndpointSlice(replace(meta, owner_references=owners), "IPv4")
    world.imports.slice_cache.observe(staged, deleted=False)
    assert world.imports.decision_for(PAIR).action is Action.HOLD

    world.told.clear()
    services = world.local.services
    old = services.get("shop", OLD)
    services.observe(replace(old, metadata=replace(old.metadata, resource_version="99")), True)
    assert PAIR in world.told
    assert world.imports.decision_for(PAIR).action is Action.REMOVE
