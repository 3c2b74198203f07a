"""What a user with two contexts does: runs `doctor` and `explain`, and pastes their fixes."""

import asyncio
import json
import re
import shlex

import grpc
import pytest

from daemon.cli.fixes import Access, is_command, pasteable
from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import DebugServiceStub
from lab.clients import objects
from tests.daemon.fixes import printed
from tests.daemon.fixes.installed import Shell, start_cluster
from tests.daemon.fixes.printed import CONTEXTS, NAMESPACE
from tests.support.clients import command
from tests.support.exporting import endpoint_slice
from tests.support.scene import Scene
from tests.support.steering import set_policy
from tests.support.waits import eventually

pytestmark = pytest.mark.servers

EAST, WEST = (f"--context={CONTEXTS[name]}" for name in ("east", "west"))
# A command must succeed, unless it is listed here with what it then prints.
OTHER_ENDS = {
    # These have checked the clusters and made their plan. The shell has no terminal to confirm on.
    r"clustermesh-sync (join(?!.*--dry-run)|leave|rotate)": "no terminal to ask on",
    r"clustermesh-sync cleanup": "west still has a Peer",
    # It exits with 1 while it has a problem to show.
    r"clustermesh-sync explain": "shop/db",
}
# The order of the commands that take away what others need. The rest run before them.
LAST = (
    "sync drain",
    "sync undrain",
    "sync block",
    "sync unblock",
    " delete ",
    "patch configmap",
    " uninstall ",
)


class Mesh:
    def __init__(self, east, west, shell):
        self.east, self.west, self.shell = east, west, shell

    async def ask(self, *args):
        # The second is meant for `run`, and must not change what doctor checks in a cluster.
        env = {"KUBECONFIG": str(self.shell.kubeconfig), "CLUSTERMESH_SYNC_PROBE_PEERS": "false"}
        return await command(*args, env=env | {"PATH": self.shell.env["PATH"]})

    async def data(self, *args):
        return json.loads((await self.ask(*args, "-ojson")).out)

    async def run(self, line):
        """Runs a line. One of ours that needs no shell is forked, which saves Python's start-up."""
        program, *args = shlex.split(line)
        if program == "clustermesh-sync" and not set("|$") & set(line):
            return await self.ask(*args)
        return await self.shell(line)

    async def paste(self, fix):
        lines = list(filter(is_command, fix.splitlines()))
        assert lines, fix
        for line in lines:
            ran = await self.shell(line)
            assert ran.status == 0, (line, ran)


@pytest.fixture(scope="module")
async def mesh(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("laptop")) as scene:
        east, west = await asyncio.gather(
            start_cluster(scene, "east", 1), start_cluster(scene, "west", 2)
        )
        await east.member.add_peer(west.member)
        await west.member.add_peer(east.member)
        mesh = Mesh(east, west, await Shell.create(scene.directory / "home", east, west))
        ran = await mesh.ask("status", "--wait", EAST, WEST, "--timeout=2m")
        assert ran.status == 0, ran
        yield mesh


def problems(report):
    rows = [*report["local"], *(row for peer in report["peers"].values() for row in peer)]
    return {row["check"]: row for row in rows if row["result"] != "ok"}


async def test_doctor_checks_the_daemons_peers_and_account_even_for_a_reader(mesh):
    binding = "--role=clustermesh-sync-reader", f"--serviceaccount={NAMESPACE}:reader"
    mesh.east.commands.kubectl("-n", NAMESPACE, "create", "rolebinding", "reader", *binding)
    token = await mesh.east.plane.token(NAMESPACE, "reader")
    reader = f"--kubeconfig={mesh.east.plane.kubeconfig_for(token, namespace=NAMESPACE)}"

    async def is_well(user):
        report = await mesh.data("doctor", user)
        assert problems(report) == {}
        assert {"tls", "connected"} <= {row["check"] for row in report["peers"]["west"]}
        assert "rbac: mcs" in {row["check"] for row in report["local"]}  # no flag of ours says so
        return True

    await eventually(lambda: is_well(EAST))
    await eventually(lambda: is_well(reader))
    for args in (["status"], ["services"], ["diff"]):
        assert (await mesh.ask(*args, reader)).status == 0


async def test_doctor_has_a_row_for_each_context_and_for_one_that_is_dead(mesh):
    ran = await mesh.ask("doctor", "--all-contexts")
    rows = [re.split(r"\s{3,}", line)[:3] for line in ran.out.splitlines()[1:4]]
    assert sorted(rows) == [
        ["dead", "?", "no answer"],
        ["gke_west", "west", "ok"],
        ["prod east", "east", "ok"],
    ]
    assert ran.status == 1
    assert "ApiserverUnreachable" in ran.out
    contexts = (await mesh.data("doctor", EAST, WEST))["contexts"]
    assert [(each["cluster"], each["healthy"]) for each in contexts] == [
        ("east", True),
        ("west", True),
    ]


async def test_examine_answers_a_few_callers_at_once_and_refuses_a_crowd(mesh):
    async with grpc.aio.insecure_channel(mesh.east.daemon.debug_address) as channel:
        calls = (DebugServiceStub(channel).Examine(pb.ExamineRequest()) for _ in range(20))
        answers = await asyncio.gather(*calls, return_exceptions=True)
    refused = [each.code() for each in answers if isinstance(each, grpc.RpcError)]
    assert set(refused) == {grpc.StatusCode.RESOURCE_EXHAUSTED}
    assert len(answers) - len(refused) >= 8


async def test_pasting_each_fix_in_turn_brings_a_service_its_endpoints(mesh):
    await mesh.west.shop.service("cart", annotations={objects.GLOBAL: None})
    await mesh.west.api.create(endpoint_slice("shop", "cart", "cart", ["10.2.0.1"]))
    await set_policy(mesh.east.api, "west", mode="Blocked")

    async def fix_for(reason):
        answer = await mesh.data("explain", "shop/cart", EAST)
        steps = [each for each in (answer["verdict"], *answer["steps"]) if each["reason"] == reason]
        assert steps, answer
        return steps[0]["fix"]

    await mesh.paste(await eventually(lambda: fix_for("NoLocalService")))
    await mesh.paste(await eventually(lambda: fix_for("PeerBlocked")))
    there = await eventually(lambda: fix_for("NoRecord"))
    assert "--context west " in there
    assert "That is for the cluster west" in there  # since only east's context was given
    await mesh.paste(there.replace("--context west", WEST))
    await mesh.east.shop.wait_for("cart", ["10.2.0.1"])


async def test_without_a_daemon_doctor_checks_its_account_and_says_what_it_could_not(mesh):
    await mesh.west.daemon.stop()
    mesh.west.commands.kubectl("delete", "crd", "servicesyncstatuses.clustermesh-sync.dev")
    try:
        found = problems(await mesh.data("doctor", WEST))
        assert {check: row["cause"] for check, row in found.items()} == {
            "daemon": "DaemonDown",
            "api: status": "ApiNotServed",
        }
        assert "Not checked: the daemon's peer files" in found["daemon"]["detail"]
        assert "yours" not in found["daemon"]["detail"]
        await mesh.paste(found["api: status"]["fix"])
    finally:
        mesh.west.daemon.start()

    async def left():
        return problems(await mesh.data("doctor", WEST))

    await eventually(left, {})


async def test_every_command_that_a_fix_can_print_runs(mesh):
    """It comes last, since its last commands take the clusters apart."""
    export = {"apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "ServiceExport"}
    for cluster in (mesh.east, mesh.west):
        await cluster.shop.service("db", headless=False)
        address = f"10.{cluster.member.cluster_id}.0.2"
        await cluster.api.create(endpoint_slice("shop", "db", "db", [address]))
        await cluster.api.create(export | {"metadata": {"namespace": "shop", "name": "db"}})
    await mesh.east.shop.wait_for("db", ["10.2.0.2"])
    await set_policy(mesh.east.api, "west", mode="Active")
    await eventually(lambda: mesh.east.api.items(export["apiVersion"], "ServiceImport", "shop"))

    def rank(line):
        if "create namespace" in line:
            return -1
        return next((number for number, word in enumerate(LAST, 1) if word in line), 0)

    access = Access(CONTEXTS["east"], None, CONTEXTS | {c: c for c in CONTEXTS.values()})
    found, failed = printed.commands(), []
    assert len(found) > 50
    lines = {pasteable(f"  {written}", access): written for written in sorted(found, key=rank)}
    for line, written in lines.items():
        assert is_command(line.splitlines()[-1]), line
        ran = await mesh.run(line)
        expected = next((end for start, end in OTHER_ENDS.items() if re.match(start, written)), "")
        works = expected in ran.out + ran.err if expected else ran.status == 0
        # A selector of ours must match what the chart makes.
        finds_nothing = "=clustermesh-sync" in line and "No resources found" in ran.err
        if not works or (finds_nothing and "ipaddress" not in line):
            failed.append(f"{found[written]}:{line}\n{ran.out[-400:]}{ran.err[-400:]}")
    assert not failed, "\n".join(failed)
