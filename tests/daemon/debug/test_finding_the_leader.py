"""What `--kubeconfig` and `--context` do short of a kubelet. tests/nodes has the rest."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from daemon.diagnostics import leader
from lab.host.ports import free_port
from lab.servers.kubeconfig import merge_kubeconfigs
from lab.waiting import background
from tests.support.debug_api import cli, table
from tests.support.waits import eventually

LEASES = ("coordination.k8s.io", "leases", "get")
PODS = ("", "pods", "get")


@pytest.fixture(autouse=True)
def short_watch(monkeypatch):
    monkeypatch.setattr(leader, "_WATCH_FOR_RENEWAL", 0)


@pytest.fixture
def hold(api, namespace):
    """Writes a Lease that is named after the test's namespace, so no other test has one."""

    async def write(holder="sync-0_1a2b3c4d", *, age=0, where=namespace.name):
        renewed = datetime.now(UTC) - timedelta(seconds=age)
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": 300,
            "renewTime": renewed.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        metadata = {"namespace": where, "name": namespace.name}
        head = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        await api.apply(head | {"metadata": metadata, "spec": spec})

    return write


@pytest.fixture
def pod(control_plane, namespace):
    """Makes the holder's Pod, which no node runs."""

    async def create(where=namespace.name, **container):
        await control_plane.token(where, "default")
        spec = {"containers": [{"name": "sync", "image": "sync:1", **container}]}
        metadata = {"namespace": where, "name": "sync-0"}
        await control_plane.api.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        )

    return create


@pytest.fixture
def refusal(control_plane, namespace):
    async def ask(*args, kubeconfig=control_plane.kubeconfig):
        flags = f"--kubeconfig={kubeconfig}", f"--lease-name={namespace.name}"
        result = await cli(None, *(args or ["status"]), *flags)
        assert (result.exit_code, result.stdout) == (2, "")
        return result.stderr

    return ask


@pytest.fixture
def user(control_plane, api, namespace):
    """A kubeconfig whose user has just these rights, in one namespace."""

    async def grant(*rights, where=namespace.name):
        name = f"{namespace.name}-{len(rights)}"
        head = {"apiVersion": "rbac.authorization.k8s.io/v1"}
        head["metadata"] = {"namespace": where, "name": name}
        rules = [{"apiGroups": [g], "resources": [r], "verbs": [v]} for g, r, v in rights]
        await api.create(head | {"kind": "Role", "rules": rules})
        account = {"kind": "ServiceAccount", "namespace": namespace.name, "name": name}
        binding = {"roleRef": {"kind": "Role", "name": name}, "subjects": [account]}
        await api.create(head | {"kind": "RoleBinding"} | binding)
        return control_plane.kubeconfig_for(await control_plane.token(namespace.name, name))

    return grant


async def says(ask, text):
    """Waits, since a new right takes a moment to apply."""

    async def probe():
        assert text in await ask()
        return True

    await eventually(probe)


@pytest.mark.parametrize("command", ["status", "services", "explain shop/db", "diff"])
async def test_a_missing_lease_is_named(refusal, namespace, command):
    assert f"no Lease {namespace.name} in any namespace" in await refusal(*command.split())


async def test_an_expired_or_released_lease_means_that_no_replica_leads(refusal, hold):
    await hold(age=600)
    assert "of sync-0_1a2b3c4d has expired, last renewed at 20" in await refusal()
    await hold("")
    assert "has no holder" in await refusal()


async def test_a_lease_that_is_renewed_by_a_slow_clock_has_not_expired(refusal, hold, monkeypatch):
    async def renew():
        while True:
            await hold(age=600)
            await asyncio.sleep(0.05)

    monkeypatch.setattr(leader, "_WATCH_FOR_RENEWAL", 1)
    await hold(age=600)
    async with background(renew()):
        # A stalled apiserver may let no renewal through in that second.
        await says(refusal, "is held by sync-0_1a2b3c4d")


async def test_a_leader_outside_the_cluster_is_no_pod(refusal, hold):
    await hold("my_laptop_1a2b3c4d")
    message = await refusal()
    assert "there is no Pod my_laptop." in message
    assert "--debug-address" in message


async def test_a_dead_lease_hides_no_live_one_and_two_live_ones_need_a_choice(
    refusal, hold, namespace
):
    await hold("dead_1", where="default", age=600)
    await hold("live_1")
    assert "no Pod live." in await refusal()
    await hold("other_1", where="kube-system")
    assert "choose one with --lease-namespace" in await refusal()
    assert "no Pod other." in await refusal("status", "--lease-namespace=kube-system")
    await hold("own_1", where="default")
    assert "no Pod own." in await refusal()


async def test_kube_system_is_tried_by_a_user_who_may_not_search(refusal, hold, user):
    await hold(where="kube-system")
    kubeconfig = await user(LEASES, PODS, where="kube-system")
    await says(lambda: refusal(kubeconfig=kubeconfig), "there is no Pod sync-0")


async def test_each_missing_right_is_named_and_not_waited_for(refusal, hold, pod, user, namespace):
    await hold()
    await pod()
    flags = "status", "--wait", "--timeout=0s", f"--lease-namespace={namespace.name}"
    for rights, missing in (
        ([], "get leases"),
        ([LEASES], "get pods"),
        ([LEASES, PODS], "use pods/portforward"),
    ):
        kubeconfig = await user(*rights)
        text = f"you may not {missing} in namespace {namespace.name}."
        await says(lambda kubeconfig=kubeconfig: refusal(*flags, kubeconfig=kubeconfig), text)


async def test_the_apiservers_reason_for_not_forwarding_is_quoted(
    refusal, hold, pod, scene, control_plane
):
    await hold()
    elsewhere = await scene.namespace(control_plane)
    await pod(elsewhere.name)
    message = await refusal()
    assert f"cannot forward a port to the leader's Pod {elsewhere.name}/sync-0" in message
    assert "does not have a host assigned" in message


async def test_a_debug_api_that_is_off_is_named(refusal, hold, pod):
    await hold()
    variable = {"name": "CLUSTERMESH_SYNC_DEBUG_ADDRESS", "value": "127.0.0.1:1"}
    await pod(args=["run", "--debug-address="], env=[variable])
    assert "turns its API off" in await refusal()


@pytest.mark.parametrize(
    ("container", "port"),
    [
        ({"args": ["run"]}, 9890),
        ({"args": ["run", "--debug-address", "[::]:7001"]}, 7001),
        ({"env": [{"name": "CLUSTERMESH_SYNC_DEBUG_ADDRESS", "value": "localhost:7002"}]}, 7002),
    ],
)
async def test_the_port_is_the_one_that_the_pod_was_given(
    api, namespace, hold, pod, container, port
):
    await hold()
    await pod(**container)
    assert (await leader.find_leader(api.client, namespace.name, None, 9890)).port == port


async def test_wait_says_why_there_is_no_leader_and_gives_up(refusal):
    async def after_waiting():
        """A first search that takes the whole second leaves no time to wait."""
        text = await refusal("status", "--wait", "--timeout=1s")
        assert text.count("there is no Lease") > 1
        return text

    waiting, error = (await eventually(after_waiting)).splitlines()
    assert waiting.startswith("Waiting for the leader: there is no Lease")
    assert error.startswith("Error: there is no Lease")


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        ("status --context=typo", "has no context named 'typo'"),
        ("status --context=", "cannot be empty"),
        ("status --debug-address=127.0.0.1:1", "give one or the other"),
        ("diff --context=a --context=b", "this asks one cluster"),
        ("services --context=a --context=b --rejected", "give one --context"),
        ("services --problems --rejected", "give only one"),
        ("status --all-contexts --context=a", "give only one"),
    ],
)
async def test_a_bad_command_line_is_refused(refusal, args, advice):
    assert advice in await refusal(*args.split())


async def test_a_context_alone_is_looked_up_in_the_users_kubeconfig(
    control_plane, namespace, tmp_path, monkeypatch
):
    (tmp_path / ".kube").mkdir()
    merge_kubeconfigs(tmp_path / ".kube/config", {"east": control_plane.kubeconfig})
    monkeypatch.setenv("HOME", str(tmp_path))
    result = await cli(None, "status", "--context=east", f"--lease-name={namespace.name}")
    assert "there is no Lease" in result.stderr


async def test_the_variables_of_run_leave_the_commands_with_the_daemon_beside_them(
    mesh, control_plane, monkeypatch
):
    for name, value in {
        "KUBECONFIG": control_plane.kubeconfig,
        "CLUSTERMESH_SYNC_KUBECONFIG": control_plane.kubeconfig,
        "CLUSTERMESH_SYNC_CONTEXT": "lab",
        "CLUSTERMESH_SYNC_LEASE_NAMESPACE": "default",
        "CLUSTERMESH_SYNC_DEBUG_ADDRESS": mesh.daemon.debug_address,
    }.items():
        monkeypatch.setenv(name, str(value))
    assert "4 of 4 ready" in (await cli(None, "status")).stdout
    result = await cli(None, "status", "--context=lab", "--lease-name=none")
    assert "no Lease none in namespace default" in result.stderr


async def test_each_context_that_does_not_answer_has_its_row_and_its_reason(
    control_plane, namespace, tmp_path
):
    files = {"up": control_plane.kubeconfig, "down": control_plane.kubeconfig_for(port=free_port())}
    kubeconfig = merge_kubeconfigs(tmp_path / "kubeconfig", files)
    flags = [f"--kubeconfig={kubeconfig}", f"--lease-name={namespace.name}"]
    flags += [f"--context={name}" for name in ("down", "typo", "up", "down")]
    result = await cli(None, "status", *flags)
    assert result.exit_code == 2
    assert table(result.stdout)[1:4] == [[c, "?", "no", "answer"] for c in ("down", "typo", "up")]
    contexts = json.loads((await cli(None, "status", *flags, "-ojson")).stdout)["contexts"]
    reasons = "cannot reach the apiserver", "no context named", "no Lease"
    for each, reason in zip(contexts, reasons, strict=True):
        assert (each["healthy"], each["status"], reason in each["error"]) == (False, None, True)


async def test_a_service_may_be_named_as_kubectl_names_it(mesh, namespace, db):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    await namespace.wait_for("db", ["10.1.0.1"])
    for command, text in (("explain", f"{db} in "), ("services", "10.1.0.1"), ("diff", "1 pair")):
        assert text in (await cli(mesh.daemon, command, "-n", namespace.name, "db")).stdout
        assert "add -n NAMESPACE" in (await cli(mesh.daemon, command, "db")).stderr
        assert "is not in --namespace" in (await cli(mesh.daemon, command, "-nother", db)).stderr
