"""Our slices stay until those of a slow built-in controller, played by the test, cover them."""

from tests.daemon.features.mirror.objects import (
    BUILT_IN,
    SQL,
    addresses,
    endpoints,
    service,
    subset,
)
from tests.support.exporting import endpoint_slice
from tests.support.waits import eventually, stays


async def test_ours_stay_current_until_the_built_in_slices_cover_them(api, namespace, start_daemon):
    await api.create(service(namespace.name, "db"))
    db = await api.create(endpoints(namespace.name, "db", subset(["10.1.0.1", "10.1.0.2"])))
    await start_daemon("--mirror-endpoints")
    await eventually(lambda: addresses(namespace), ["10.1.0.1", "10.1.0.2"])

    async def built_in_has(listed, port=SQL):
        slice_ = endpoint_slice(namespace.name, "db", "db-theirs", listed, BUILT_IN)
        slice_["metadata"]["ownerReferences"] = [
            {"apiVersion": "v1", "kind": "Endpoints", "name": "db", "uid": db["metadata"]["uid"]}
        ]
        await api.apply(slice_ | {"ports": [port]})

    await built_in_has(["10.1.0.1"])
    await stays(lambda: addresses(namespace), ["10.1.0.1", "10.1.0.2"], seconds=2)

    await built_in_has(["10.1.0.1", "10.1.0.3"], SQL | {"port": 5433})
    await api.patch(db, {"subsets": [subset(["10.1.0.1", "10.1.0.3"])]})
    await eventually(lambda: addresses(namespace), ["10.1.0.1", "10.1.0.3"])

    await built_in_has(["10.1.0.1", "10.1.0.3"])
    await eventually(lambda: addresses(namespace), [])
