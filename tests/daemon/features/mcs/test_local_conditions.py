"""The conditions of this cluster's own endpoints in an import."""

from tests.support.exporting import endpoint_slice
from tests.support.waits import eventually

UP, DOWN, RESTING = "10.9.0.1", "10.9.0.2", "10.9.0.3"


async def test_weight_zero_and_an_unready_endpoint_without_serving_take_no_traffic(mesh, shop):
    await shop.run([UP])
    down = endpoint_slice(shop.name, "cart", "cart-b", [DOWN])
    down["endpoints"][0]["conditions"] = {"ready": False}
    resting = endpoint_slice(shop.name, "cart", "cart-c", [RESTING])
    resting["metadata"]["annotations"] = {"service.cilium.io/weight": "0"}
    for each in (down, resting):
        await shop.api.create(each)
    await shop.export()

    async def conditions():
        endpoints = [e for each in await shop.slices() for e in each["endpoints"] or ()]
        return {each["addresses"][0]: each["conditions"] for each in endpoints}

    on, off = ({"ready": b, "serving": b, "terminating": False} for b in (True, False))
    await eventually(conditions, {UP: on, DOWN: off, RESTING: off}, timeout=20)
    await shop.api.patch(resting, {"metadata": {"annotations": None}})
    await eventually(conditions, {UP: on, DOWN: off, RESTING: on})
