"""The objects of the Multi-Cluster Services API, at whichever version a cluster serves."""

from msgspec.structs import replace

from kube import mcs
from kube.cache import informer
from kube.types import ObjectMeta
from lab.waiting import background
from tests.support.mcs_crds import install_mcs_crds
from tests.support.waits import eventually


def test_derived_names_are_those_of_cilium():
    assert mcs.derived_name("shop", "cart") == "derived-bsqa4s8pq5"
    assert mcs.derived_name("default", "hello") == "derived-k5cuvo1ge4"


async def test_a_cache_follows_a_late_crd_from_one_version_to_the_other(scene, monkeypatch):
    monkeypatch.setattr(informer, "_UNAVAILABLE_PAUSE", 0.1)
    plane, absences, deleted = await scene.control_plane(), [], []
    imports = informer.Informer(plane.client, mcs.SERVICE_IMPORTS)
    imports.unavailable_listeners.append(absences.append)
    imports.handlers.append(lambda old, new, _: new or deleted.append(old.metadata.name))
    spec = mcs.ServiceImportSpec(mcs.HEADLESS, (mcs.ImportPort(80, "http", "TCP"),))
    status = mcs.ServiceImportStatus((mcs.ClusterStatus("east"),), (), "Present")

    async def version():
        return (await plane.client.as_served(mcs.SERVICE_IMPORTS)).group_version

    async with background(imports.run()):
        await eventually(lambda: len(absences), 1)
        for only in ("v1alpha1", "v1beta1"):
            await install_mcs_crds(plane, only)
            await eventually(version, f"{mcs.GROUP}/{only}")
            await eventually(lambda: imports.served and not imports.error)
            made = await imports.create(mcs.ServiceImport(ObjectMeta(only, "default"), spec))
            await imports.patch(made, replace(made, status=status), "status")
            stored = await plane.client.get(mcs.SERVICE_IMPORTS, "default", only)
            assert (stored.spec, stored.status) == (spec, status)
        assert (len(absences), deleted, len(imports.objects)) == (1, [], 2)

    export = mcs.ServiceExport(mcs.DatedMeta("cart", "default"))
    assert (await plane.client.create(mcs.SERVICE_EXPORTS, export)).metadata.creation_timestamp
