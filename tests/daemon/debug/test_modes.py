"""What `status` and `diff` say of peer policies."""

import pytest

from tests.support.clients import CRDS, account_with, install_crd
from tests.support.debug_api import cli, data, table, until_exit
from tests.support.steering import POLICIES, in_force, set_policy


@pytest.fixture(scope="session")
def control_plane(plane_with_crds):
    return plane_with_crds


@pytest.fixture(autouse=True)
async def _no_policy_is_left(api):
    yield
    await api.request("DELETE", POLICIES)


async def test_modes_are_shown_and_only_a_blocked_peer_may_be_out_of_reach(
    api, start_peer, start_daemon
):
    east = await start_peer("east")
    west = await start_peer("west", etcd=east.etcd, relay=True)
    daemon = await start_daemon()
    await until_exit(daemon, 0, "status")
    await set_policy(api, "west", mode="Drained", reason="kernel upgrade")
    await in_force(api, "west")
    clusters = (await data(daemon, "status"))["clusters"]
    modes = [(each["mode"], each["modeReason"]) for each in clusters]
    assert modes == [("Active", ""), ("Drained", "kernel upgrade")]

    await west.relay.cut()
    result = await until_exit(daemon, 1, "status")
    assert ["west", "stale,drained"] in [row[:2] for row in table(result.stdout)]
    assert "west: Drained: kernel upgrade; `clustermesh-sync undrain west" in result.stdout
    assert (await cli(daemon, "diff")).exit_code == 3

    await set_policy(api, "west", mode="Blocked", reason="gone\x1b[2J")
    result = await until_exit(daemon, 0, "status", "--wait", "--timeout=5s")
    assert "1 of 2 ready, 1 blocked" in result.stdout
    assert "note  west: Blocked: gone\\x1b[2J" in result.stdout
    assert "note  west: Unreachable" in result.stdout
    await until_exit(daemon, 0, "diff", "--cluster=west")


async def test_policies_that_may_not_be_read_fail_status(control_plane, start_peer, start_daemon):
    await start_peer("east")
    _, kubeconfig = await account_with(control_plane, ["sync"])
    daemon = await start_daemon(kubeconfig=kubeconfig)
    result = await cli(daemon, "status")
    assert result.exit_code == 1
    assert "PolicyUnreadable: we may not list and watch peerpolicies" in result.stdout


async def test_a_mode_from_a_newer_crd_fails_status(scene, tmp_path):
    (crd,) = CRDS.glob("peerpolic*")
    newer = tmp_path / "crd.yaml"
    newer.write_text(crd.read_text().replace("[Active, ", "[Active, Paused, "))
    plane = await scene.control_plane()
    await install_crd(plane, newer)
    await set_policy(plane.api, "east", mode="Paused")
    await scene.peer("east")
    result = await cli(await scene.daemon(kubeconfig=plane.kubeconfig), "status")
    assert result.exit_code == 1
    assert "east: PolicyUnreadable: its PeerPolicy is not understood" in result.stdout
    assert "'Paused'" in result.stdout
