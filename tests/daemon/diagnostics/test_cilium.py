"""The warning of `run` about Cilium's own sync."""

import pytest
from structlog.testing import capture_logs

from daemon.diagnostics.cilium import SYNC_KEY, warn_of_cilium_sync
from lab.waiting import background
from tests.support.clients import account_with, cilium_config
from tests.support.waits import eventually, stays


@pytest.fixture
async def config(api, namespace):
    config = await api.create(cilium_config(namespace.name, **{SYNC_KEY: "true"}))
    yield config
    await api.delete(config)


@pytest.mark.parametrize("may_read", [True, False])
async def test_run_warns_if_it_may_get_that_one_config_map_and_syncs_either_way(
    control_plane, namespace, config, kubectl, start_peer, start_daemon, may_read
):
    account, kubeconfig = await account_with(
        control_plane, ["sync", "guard", "status", "events", "steering"]
    )
    if may_read:
        rule = ("--verb=get", "--resource=configmaps", "--resource-name=cilium-config")
        subject = f"--serviceaccount={account.replace('/', ':')}"
        await kubectl("create", "role", "reader", *rule)
        await kubectl("create", "rolebinding", "reader", "--role=reader", subject)
    await (await start_peer("east")).put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    daemon = await start_daemon(f"--cilium-namespace={namespace.name}", kubeconfig=kubeconfig)
    await namespace.wait_for("db", ["10.1.0.1"])

    line = await daemon.wait_for_log("Cilium's own sync is on")
    assert daemon.logs(level="warning") == ([line] if may_read else [])
    if may_read:
        assert line["configmap"] == f"{namespace.name}/cilium-config"
        assert "enableEndpointSliceSynchronization=false" in line["fix"]


async def test_each_change_of_the_setting_is_logged_once(api, namespace, config):
    with capture_logs() as logs:

        def levels():
            return [line["log_level"] for line in logs if "Cilium's own sync" in line["event"]]

        async with background(warn_of_cilium_sync(api.client, namespace.name, period=0.02)):
            await eventually(levels, ["warning"])
            await stays(levels, ["warning"])
            await api.patch(config, {"data": {SYNC_KEY: "false"}})
            await eventually(levels, ["warning", "info"])
            await api.patch(config, {"data": {SYNC_KEY: "True"}})
            await eventually(levels, ["warning", "info", "warning"])
