"""What the mirror says when it may not do its work."""

import pytest

from tests.daemon.features.mirror.objects import endpoints, mirrored, service, subset
from tests.support.clients import account_with, command, events
from tests.support.waits import eventually

FEATURES = ("sync", "mirror", "events")


@pytest.mark.parametrize(
    ("denied", "explanation", "reasons"),
    [
        (("list", "endpoints"), "cannot list endpoints", set()),
        (("create", "endpointslices"), "cannot write the mirr", {"FailedToUpdateEndpointSlices"}),
    ],
)
async def test_a_missing_permission_is_explained(
    control_plane, api, namespace, start_daemon, denied, explanation, reasons
):
    async def explained():
        address = f"--debug-address={daemon.debug_address}"
        return explanation in (await command("explain", f"{namespace.name}/db", address)).out

    async def reported():
        return {event["reason"] for event in await events(namespace)}

    _, kubeconfig = await account_with(control_plane, FEATURES, without=[denied])
    await api.create(service(namespace.name, "db"))
    await api.create(endpoints(namespace.name, "db", subset(["10.1.0.1"])))
    daemon = await start_daemon("--mirror-endpoints", kubeconfig=kubeconfig)

    await eventually(explained, True)
    await eventually(reported, reasons)
    assert await mirrored(namespace) == []
