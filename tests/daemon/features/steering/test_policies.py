"""PeerPolicies, and the commands that set their mode. One daemon serves all."""

import pytest

from kube.errors import ApiError
from tests.support.clients import conditions, status_of
from tests.support.debug_api import cli, until_verdict
from tests.support.scene import Scene
from tests.support.steering import (
    EAST,
    LOCAL,
    POLICIES,
    WEST,
    becomes,
    event_about,
    in_force,
    run_locally,
    set_policy,
    start_mesh,
    states,
)
from tests.support.waits import eventually, stays


@pytest.fixture(scope="module")
async def mesh(control_plane, tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("policies")) as scene:
        mesh = await start_mesh(scene, control_plane)
        yield mesh
        assert not mesh.daemon.logs(level="error")


@pytest.fixture
def steer(control_plane):
    return lambda *args: cli(None, *args, f"--kubeconfig={control_plane.kubeconfig}")


@pytest.fixture
async def three_services(mesh, namespace):
    """West shares `shared` with east and `homed` with this cluster, and has `alone` to itself."""
    await mesh.east.put(namespace.name, "shared", [EAST])
    await run_locally(namespace, "homed", LOCAL)
    for name in ("shared", "homed", "alone"):
        await mesh.west.put(namespace.name, name, [WEST])
        await namespace.service(name)
    await namespace.wait_for("", [EAST, WEST, WEST, WEST])

    async def of_west():
        return [(await states(namespace, name)).get(WEST) for name in ("shared", "homed", "alone")]

    return of_west


@pytest.mark.parametrize(
    "spec",
    [
        {"mode": "drained"},
        {"allowedCIDRs": ["10.0.0.0"]},
        {"allowedCIDRs": ["10.0.0.0/33"]},
        {"allowedCIDRs": ["010.0.0.0/8"]},
        {"allowedCIDRs": ["fd00:::/8"]},
        {"allowedCIDRs": []},
        {"namespaces": {"deny": ["Team Pay"]}},
        {"maxEndpoints": -1},
    ],
    ids=str,
)
async def test_the_schema_refuses_a_bad_value_and_names_its_field(api, spec):
    with pytest.raises(ApiError, match=f"spec.{next(iter(spec))}"):
        await set_policy(api, "west", **spec)


async def test_a_drain_spares_a_services_last_endpoints_and_names_it(
    mesh, three_services, steer, namespace, api, kubectl, watcher
):
    await set_policy(api, "west", maxEndpoints=100)
    await in_force(api, "west")
    dry = await steer("drain", "west", "--dry-run")
    assert "west is active and would be drained. It has 3 endpoints of 3 Services" in dry.stdout
    assert dry.stdout.endswith(f"1 Service would be spared:\n  {namespace.name}/alone\n")
    assert (watcher.writes, await three_services()) == (0, ["ready"] * 3)

    drained = await steer("drain", "west", "--reason=kernel\x1bupgrade")
    assert await three_services() == ["reserve", "reserve", "ready"]
    assert (drained.exit_code, drained.stdout.splitlines()) == (
        0,
        [
            "west is drained: 1 endpoint ready, 2 in reserve.",
            "Spared 1 Service with no other ready endpoint:",
            f"  {namespace.name}/alone",
        ],
    )
    header, row = (line.split() for line in (await kubectl("get", "peerpolicies")).splitlines())
    assert dict(zip(header[:-2], row, strict=False)) == {
        "NAME": "west",
        "MODE": "Drained",
        "GENERATION": "2",
        "IN-FORCE": "2",
        "PEER": "ready",
        "READY": "1",
        "RESERVE": "2",
        "WITHHELD": "0",
        "SPARED": "1",
    }
    answer = await until_verdict(mesh.daemon, f"{namespace.name}/alone", "Spared")
    assert r"drained (kernel\x1bupgrade)" in answer["verdict"]["detail"]

    await run_locally(namespace, "homed")
    await becomes(namespace, "homed", {WEST: "ready"})
    await in_force(api, "west", sparedServices=2)

    assert (await steer("undrain", "west")).exit_code == 0
    assert await three_services() == ["ready"] * 3
    spec = (await api.request("GET", f"{POLICIES}/west"))["spec"]
    assert spec == {"mode": "Active", "maxEndpoints": 100}


async def test_a_block_takes_all_and_only_unblock_ends_it(mesh, three_services, steer, namespace):
    dry = await steer("block", "west", "--dry-run")
    assert f"1 Service would have no endpoint:\n  {namespace.name}/alone" in dry.stdout
    blocked = await steer("block", "west")
    assert blocked.stdout == "west is blocked: 0 endpoints ready, 3 withheld.\n"
    assert await namespace.addresses() == [EAST]
    await until_verdict(mesh.daemon, f"{namespace.name}/alone", "PeerBlocked")

    for command in ("undrain", "drain"):
        refused = await steer(command, "west")
        assert (refused.exit_code, "clustermesh-sync unblock west" in refused.stderr) == (1, True)
    assert (await steer("unblock", "west")).exit_code == 0
    assert await three_services() == ["ready"] * 3


async def test_blocking_a_dead_peer_makes_its_services_ready_again(
    mesh, three_services, steer, namespace
):
    async def ready():
        return conditions(await status_of(namespace, "shared"))["Ready"]

    await mesh.west.relay.cut()
    try:
        await eventually(ready, ("False", "Unreachable"))
        assert (await steer("block", "west")).exit_code == 0
        assert await namespace.addresses() == [EAST]
        await eventually(ready, ("True", "EndpointsReady"))
    finally:
        await mesh.west.relay.heal()


async def test_a_run_that_writes_nothing_says_when_the_name_may_be_wrong(
    three_services, steer, api
):
    async def doubted(*args):
        ran = await steer(*args)
        assert ran.exit_code == 0, ran.output
        return "the name may be wrong" in ran.stderr

    for command in ("drain", "block", "undrain", "unblock"):
        assert await doubted(command, "esat", "--dry-run")
        assert not await doubted(command, "east", "--dry-run")
    assert await doubted("undrain", "esat")

    await set_policy(api, "esat", mode="Drained")  # as a mistyped real run leaves it
    await in_force(api, "esat", peer="unconfigured")
    assert await doubted("drain", "esat", "--dry-run")


async def test_a_dry_run_knows_a_blocked_peer_by_its_policy(three_services, steer, namespace):
    assert (await steer("block", "west")).exit_code == 0
    assert await namespace.addresses() == [EAST]
    ran = await steer("unblock", "west", "--dry-run")
    assert (ran.exit_code, ran.stderr) == (0, "")


async def test_a_mistyped_peer_is_no_success(mesh, steer, api):
    ran = await steer("drain", "wset")
    assert (ran.exit_code, " delete peerpolicy wset`" in ran.stderr) == (1, True)
    status = await in_force(api, "wset", peer="unconfigured")
    assert conditions(status)["PeerExists"] == ("False", "NoSuchPeer")
    assert "active already" in (await steer("undrain", "east")).stdout


async def test_namespaces_are_globs_and_deny_wins(mesh, scene, control_plane, api):
    await set_policy(api, "east", namespaces={"allow": ["team-*"], "deny": ["team-pay"]})
    await in_force(api, "east")
    spaces = [await scene.namespace(control_plane, n) for n in ("team-pay", "other", "team-web")]
    for space in spaces:
        await mesh.east.put(space.name, "db", [EAST])
        await space.service("db")
    withheld = [{"reason": "NamespaceNotAllowed", "count": 2, "example": "other/db"}]
    await in_force(api, "east", withheld=withheld, readyEndpoints=1)
    assert [await space.addresses() for space in spaces] == [[], [], [EAST]]


async def test_an_address_outside_the_cidrs_never_appears_in_any_spelling(
    mesh, namespace, api, watcher
):
    await set_policy(api, "east", allowedCIDRs=["10.1.0.0/16", "FD00:1::/32"])
    await in_force(api, "east")
    outside = ["10.2.0.1", "::ffff:10.2.0.2", "::FFFF:a02:3", "fd00:2::1", "a01::1"]
    await mesh.east.put(namespace.name, "db", ["::ffff:10.1.0.1", "FD00:1:0::1", *outside])
    await namespace.service("db", families=["IPv4", "IPv6"])
    await in_force(api, "east", withheldEndpoints=5)
    await namespace.wait_for("db", ["10.1.0.1", "fd00:1::1"])
    await watcher.catch_up()
    assert set().union(*watcher.history("db")) == {"10.1.0.1", "fd00:1::1"}
    assert "allowedCIDRs" in (await event_about(namespace, "OutsideAllowedCIDRs"))["message"]


async def test_over_the_limit_endpoints_stay_additions_wait_and_removals_go_on(
    mesh, namespace, api, watcher
):
    a, b = ([f"10.1.{block}.{n}" for n in (1, 2, 3)] for block in (1, 2))
    for name, addresses in (("a", a), ("b", b[:1])):
        await mesh.east.put(namespace.name, name, addresses)
        await namespace.service(name)
    await namespace.wait_for("", [*a, b[0]])
    await set_policy(api, "east", maxEndpoints=3)
    await in_force(api, "east", readyEndpoints=4)

    await mesh.east.put(namespace.name, "b", b)
    await until_verdict(mesh.daemon, f"{namespace.name}/b", "OverMaxEndpoints")
    await mesh.east.put(namespace.name, "a", a[:2])
    await namespace.wait_for("", [*a[:2], b[0]])
    await stays(lambda: namespace.addresses("b"), b[:1])

    await mesh.east.put(namespace.name, "a", a[:1])
    await namespace.wait_for("", [a[0], b[0]])  # the room is kept for `a`
    await in_force(api, "east", withheldEndpoints=2)
    await api.delete(
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"namespace": namespace.name, "name": "a"},
        }
    )
    await namespace.wait_for("", b)
    assert watcher.never_lost("b", b[0])
