"""Imports on Kubernetes 1.32, under a CRD that allows one address as the standard's first did."""

import pytest

from kube.mcs import GROUP
from tests.support.clients import CRDS, install_crd
from tests.support.mcs_crds import install_mcs_crds
from tests.support.scene import Scene
from tests.support.waits import eventually

EAST = "10.1.0.1"


@pytest.fixture(scope="module")
async def control_plane(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("older")) as scene:
        plane = await scene.control_plane(flags=["--emulated-version=1.32"])
        await install_crd(plane, CRDS)
        await install_mcs_crds(plane)
        path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/serviceimports.{GROUP}"
        ips = "schema/openAPIV3Schema/properties/spec/properties/ips"
        one = [
            {"op": "add", "path": f"/spec/versions/{n}/{ips}/maxItems", "value": 1} for n in (0, 1)
        ]
        await plane.api.request("PATCH", path, one, "application/json-patch+json")
        yield plane


async def test_a_dual_stack_export_resolves_in_its_first_family(mesh, shop):
    await shop.offer(mesh.east, [EAST, "fd00:1::1"], ipFamilies=["IPv6", "IPv4"])
    (address,) = (await shop.ready(spec={"ipFamilies": ["IPv6"]}))["spec"]["ips"]
    assert ":" in address
    assert address in (await shop.derived())["spec"]["clusterIPs"]


@pytest.mark.parametrize("asked", ["PreferSameZone", "PreferSameNode"])
async def test_a_traffic_distribution_that_is_refused_falls_back(mesh, shop, asked):
    await shop.offer(mesh.east, [EAST], trafficDistribution=asked)
    await shop.ready(spec={"trafficDistribution": asked})
    await shop.offer(mesh.east, [EAST], {"http": 81}, trafficDistribution=asked)

    async def derived():
        spec = (await shop.derived())["spec"]
        return spec["trafficDistribution"], spec["ports"][0]["port"]

    await eventually(derived, ("PreferClose", 81))


async def test_an_address_is_kept_without_ipaddress_objects(mesh, shop):
    await shop.offer(mesh.east, [EAST], ipFamilies=["IPv4"])
    ips = (await shop.ready())["spec"]["ips"]
    await mesh.east.unexport(shop.name, "cart")
    await shop.gone()
    await shop.offer(mesh.east, [EAST], ipFamilies=["IPv4"])
    await shop.ready(spec={"ips": ips})
