"""An upgrade from each release, on real servers: stored data, commands, metrics and the chart."""

import copy
import json
from functools import partial

import pytest
import yaml

from lab.clients.slices import MANAGER
from lab.host.ports import LOOPBACK, free_port
from tests.compatibility import facts
from tests.compatibility.facts import assert_kept
from tests.compatibility.mesh import MIRROR, NAMESPACE, endpoints
from tests.compatibility.release import RELEASES, TODAY
from tests.compatibility.upgrade import QUERIES, json_lines, upgrade
from tests.ship.commands import EVERY_OPTION, Commands
from tests.support.clients import run
from tests.support.scene import Scene
from tests.support.waits import eventually

# The first test's set-up runs every query with each release, which takes minutes on a busy machine.
pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

# JSON keys whose values are prose, or differ from one process to the next.
UNPINNED = {"detail", "fix", "identity", "leader", "revision", "time"}


def json_facts(text):
    return facts.of_data(
        json.loads(text), lambda key: key not in UNPINNED and not key.endswith("Time")
    )


@pytest.fixture(scope="module")
async def servers(release, tmp_path_factory):
    """A control plane for each release, since CRDs and cluster roles would reach other tests."""
    async with Scene(tmp_path_factory.mktemp("upgrade")) as scene:
        yield scene, await scene.control_plane()


@pytest.fixture(scope="module")
async def upgraded(servers, release):
    return await upgrade(*servers, release)


@pytest.mark.parametrize("kind", ["etcd records", "Consul entries"])
def test_the_upgrade_rewrites_nothing(upgraded, kind):
    assert upgraded.stored_before[kind]
    assert upgraded.stored_after[kind] == upgraded.stored_before[kind]


@pytest.mark.parametrize("kind", ["imported slices", "mirrored slices"])
def test_slices_keep_their_uids_and_endpoints(upgraded, kind):
    before, after = (
        facts.endpoints_by_uid(each[kind].values())
        for each in (upgraded.stored_before, upgraded.stored_after)
    )
    assert after == before != {}


def test_a_status_object_keeps_what_it_had_and_takes_at_most_one_write(upgraded, release):
    before, after = (
        each["status objects"] for each in (upgraded.stored_before, upgraded.stored_after)
    )
    assert before.keys() == after.keys() != set()
    for name, old in before.items():
        new = copy.deepcopy(after[name])
        if release.commit == RELEASES[0]:
            assert new["status"]["conditions"].pop()["type"] == "Available"
        if release.commit == RELEASES[0] and name in ("db", "outside"):  # It missed this clash.
            degraded = new["status"]["conditions"][2]
            assert (degraded["status"], degraded["reason"]) == ("True", "HostnameClash")
            new["status"]["conditions"][2] = old["status"]["conditions"][2]
            for cluster in new["status"]["clusters"]:
                assert {each["reason"] for each in cluster.pop("warnings", ())} <= {"HostnameClash"}
        assert new["status"] == old["status"]
        assert new["metadata"]["uid"] == old["metadata"]["uid"]
        assert new["metadata"]["generation"] <= old["metadata"]["generation"] + 1


async def test_a_later_change_updates_what_the_release_wrote_in_place(upgraded):
    mesh, before = upgraded.mesh, upgraded.stored_before
    await mesh.north.put(NAMESPACE, "web", ["10.2.1.2", "10.2.1.3"])
    moved = endpoints("outside", "192.0.2.3")
    await mesh.api.patch(moved, {"subsets": moved["subsets"]})

    await mesh.namespace.wait_for("web", ["10.2.1.2", "10.2.1.3"])
    await mesh.namespace.wait_for("outside", ["192.0.2.3"])
    await eventually(lambda: mesh.consul.addresses("storefront"), ["10.2.1.2", "10.2.1.3"])
    await eventually(mesh.totals, {"db": 5, "web": 2, "outside": 1, "cache": 1})
    for kind, manager in (("imported slices", MANAGER), ("mirrored slices", MIRROR)):
        assert {each["metadata"]["name"] for each in await mesh.slices(manager)} == {*before[kind]}


@pytest.mark.parametrize("query", QUERIES)
def test_old_and_new_commands_give_the_releases_answer(upgraded, release, query):
    status, text = QUERIES[query]
    released, answers = upgraded.old.answers[query][release, "json"], upgraded.new.answers[query]
    for ran in (released, *answers.values()):
        assert ran.status == status, ran
    assert text in answers[release, "table"].out
    for installation in (release, TODAY):
        assert_kept(json_facts(released.out), json_facts(answers[installation, "json"].out))


def test_old_and_new_watch_print_the_releases_events(upgraded, release):
    def described(observed, installation):
        _, output = observed.watched[installation, "json"]
        return facts.of_data(json_lines(output), lambda key: key in ("cluster", "name", "backends"))

    assert {status for status, _ in upgraded.new.watched.values()} == {0}
    assert "1 slice updated" in upgraded.new.watched[release, "table"][1]
    for installation in (release, TODAY):
        assert_kept(described(upgraded.old, release), described(upgraded.new, installation))


async def test_no_daemon_and_a_bad_command_line_still_exit_with_2(release):
    for arguments in (["status", f"--debug-address={LOOPBACK}:{free_port()}"], ["explain"]):
        for installation in (release, TODAY):
            assert (await run(*installation.program, *arguments)).status == 2


def test_doctor_keeps_its_keys_checks_and_exit_status(upgraded):
    old, new = upgraded.old.doctor, upgraded.new.doctor
    assert (old.status, new.status) == (0, 0), (old, new)
    assert '.local[].cause = "CiliumConfigUnknown"' in json_facts(old.out)
    assert_kept(json_facts(old.out), json_facts(new.out))


def test_metrics_keep_their_names_types_and_labels(upgraded):
    old, new = upgraded.old.metrics, upgraded.new.metrics
    assert "clustermesh_sync_mirror_" in old
    assert "clustermesh_sync_consul_" in old
    assert_kept(facts.of_metrics(old), facts.of_metrics(new))


def every_option(defaults, options):
    """Those of `options` that a chart with these defaults has, and each of its switches on."""
    values = {"enabled": True} if "enabled" in defaults else {}
    for key, default in defaults.items():
        if isinstance(default, dict) and default:
            values[key] = every_option(default, options.get(key, {}))
        elif key in options:
            values[key] = options[key]
    return values


def objects_in(manifest):
    return {f"{o['kind']}/{o['metadata']['name']}": o for o in yaml.safe_load_all(manifest) if o}


def settings_of(objects):
    """Each object, and each container's settings. A flag counts the same as its variable."""
    found = set(objects)
    for name, each in objects.items():
        pod = each["spec"]["template"]["spec"] if each["kind"] == "Deployment" else {}
        for container in pod.get("containers", ()):
            found |= {f"{name}: {v['name']}={v.get('value')}" for v in container.get("env", ())}
            for argument in container["args"]:
                flag, _, value = argument.removeprefix("--").partition("=")
                found.add(f"{name}: CLUSTERMESH_SYNC_{flag.upper().replace('-', '_')}={value}")
    return found


@pytest.fixture(scope="module")
async def cluster(servers):
    """helm and kubectl, with schemaless stand-ins for the Prometheus Operator's CRDs."""
    scene, plane = servers
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in ("ServiceMonitor", "PodMonitor", "PrometheusRule"):
        plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        await plane.api.create(crd | {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
        await eventually(partial(is_served, plane, f"{group}/v1", kind))
    return await Commands.create(scene.directory, plane.kubeconfig)


async def is_served(plane, api_version, kind):
    found = await plane.api.request("GET", f"/apis/{api_version}")
    return kind in [resource["kind"] for resource in found["resources"]]


@pytest.fixture
def helm(cluster):
    def helm(command, *args, **options):
        return cluster.helm(*command.split(), "clustermesh-sync", *args, "-n=default", **options)

    yield helm
    helm("uninstall", "--ignore-not-found")


@pytest.mark.parametrize(
    ("mode", "everything"),
    [("deployment", False), ("deployment", True), ("sidecar", True)],
    ids=["defaults", "every-option", "sidecar"],
)
def test_helm_upgrades_with_reused_values(helm, release, mode, everything):
    defaults = yaml.safe_load((release.chart / "values.yaml").read_text())
    values = every_option(defaults, EVERY_OPTION) if everything else {}
    values |= {"clusterName": "west", "mode": mode}
    installed = helm("install", release.chart, "--skip-crds", "-o=json", values=values)
    all_values = json.loads(helm("get values", "--all", "-o=json"))

    reused = helm("upgrade", TODAY.chart, "--reuse-values", "-o=json")
    # --reuse-values leaves out the defaults of new values. A template that assumes one may fail,
    # or may silently render something else than it does with that default.
    complete = helm(
        "upgrade", TODAY.chart, "--reset-values", "--dry-run=server", "-o=json", values=all_values
    )

    installed, reused, complete = (
        objects_in(json.loads(each)["manifest"]) for each in (installed, reused, complete)
    )
    assert_kept(settings_of(installed), settings_of(reused))
    assert reused == complete


def test_helm_upgrade_changes_the_image(helm, release):
    def image(printed):
        deployment = objects_in(json.loads(printed)["manifest"])["Deployment/clustermesh-sync"]
        return deployment["spec"]["template"]["spec"]["containers"][0]["image"]

    old = helm("install", release.chart, "--skip-crds", "-o=json", values={"clusterName": "west"})
    assert image(helm("upgrade", TODAY.chart, "--reuse-values", "-o=json")) != image(old)
