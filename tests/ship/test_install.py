"""The chart and the patch on a real apiserver, in a namespace that enforces `restricted`."""

import contextlib
import json
import re
import shlex
import uuid

import pytest
import yaml

from tests.ship import cilium
from tests.ship.commands import CHART, EVERY_OPTION, EXPORTER, ROOT, SIDECAR, CommandError, Commands
from tests.support.scene import Scene

pytestmark = pytest.mark.servers


def operator_crd(kind):
    """Stands in for the Prometheus Operator's, without its schema."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    """A control plane of its own, since the CRD and the cluster roles would reach other tests."""
    async with Scene(tmp_path_factory.mktemp("install")) as scene:
        plane = await scene.control_plane()
        cluster = await Commands.create(scene.directory, plane.kubeconfig)
        cluster.apply("default", *map(operator_crd, ("ServiceMonitor", "PrometheusRule")))
        yield cluster


@pytest.fixture
def restricted(cluster):
    name = f"test-{uuid.uuid4().hex[:8]}"
    cluster.create_restricted_namespace(name)
    yield name
    cluster.helm("uninstall", "--ignore-not-found", "-n", name, "clustermesh-sync")


def admit_pod(cluster, namespace, deployment):
    """The profile is enforced on Pods. For a Deployment it would only warn."""
    template = cluster.get(namespace, "deployment", deployment)["spec"]["template"]
    template["metadata"]["name"] = deployment
    return cluster.apply(namespace, {"apiVersion": "v1", "kind": "Pod", **template})


def test_it_installs_with_only_a_name_and_upgrades_to_every_option(cluster, restricted):
    peers = {"east": "", "east.etcd-client.crt": "", "north": "", "west": ""}
    cluster.apply(restricted, cilium.config("west"), cilium.secret("cilium-clustermesh", peers))
    notes = cluster.install(restricted, clusterName="west")
    assert "cilium-clustermesh: east, north." in notes
    assert "WARNING" not in notes
    assert "created" in admit_pod(cluster, restricted, "clustermesh-sync")
    assert cluster.get(restricted, "servicesyncstatuses")["items"] == []

    cluster.kubectl("delete", "pod", "-n", restricted, "clustermesh-sync")
    cluster.install(restricted, clusterName="west", **EVERY_OPTION)
    for deployment in ("clustermesh-sync", "clustermesh-sync-exporter"):
        assert "created" in admit_pod(cluster, restricted, deployment)
        account = cluster.get(restricted, "serviceaccount", deployment)["metadata"]
        assert account["annotations"]["example.com/role"] == "mesh-reader"
    (rule,) = cluster.get(restricted, "prometheusrules")["items"]
    assert rule["spec"]["groups"][0]["rules"]


def test_a_members_pods_are_admitted_and_an_upgrade_keeps_its_ca(cluster, restricted):
    values = {"clusterName": "west", "exporter": {"clusterID": 2}, "mesh": {"enabled": True}}
    notes = cluster.install(restricted, **values)
    assert "clustermesh-sync join" in notes
    assert "WARNING" not in notes
    for deployment in ("clustermesh-sync", "clustermesh-sync-exporter"):
        assert "created" in admit_pod(cluster, restricted, deployment)
    filled = "secret/clustermesh-sync-ca", "configmap/clustermesh-sync-identity"
    data = {"ca": "Y2E="}
    for each in filled:
        cluster.kubectl("patch", "-n", restricted, each, "-p", json.dumps({"data": data}))
    values["mesh"]["service"] = {"type": "NodePort"}
    cluster.install(restricted, **values, mode="exporter", commonLabels={"team": "mesh"})
    assert [cluster.get(restricted, each)["data"] for each in filled] == [data, data]


def test_the_namespace_refuses_a_pod_that_may_be_root(cluster, restricted):
    cluster.install(restricted, clusterName="west", podSecurityContext={"runAsNonRoot": False})
    with pytest.raises(CommandError, match="violates PodSecurity"):
        admit_pod(cluster, restricted, "clustermesh-sync")


def test_the_notes_warn_of_no_peer_a_wrong_name_and_ciliums_own_sync(cluster, restricted):
    cluster.apply(restricted, cilium.config("west", own_sync=True))
    notes = cluster.install(restricted, clusterName="wset")
    assert "no peer was found" in notes
    assert "--set clusterName=west" in notes
    assert "enableEndpointSliceSynchronization=false" in notes


def test_the_exporter_writes_both_formats_and_a_reused_services_is_warned_of(cluster, restricted):
    def arguments():
        deployment = cluster.get(restricted, "deployment", "clustermesh-sync-exporter")
        return deployment["spec"]["template"]["spec"]["containers"][0]["args"]

    notes = cluster.install(restricted, clusterName="west", exporter=EXPORTER)
    assert "--format=both" in arguments()
    assert "exporter.format" not in notes

    cluster.install(restricted, clusterName="west", exporter=EXPORTER | {"format": "services"})
    notes = cluster.helm("upgrade", "--reuse-values", "-n", restricted, "clustermesh-sync", CHART)
    assert "--format=services" in arguments()
    assert "--set exporter.format=both" in notes


def test_the_notes_name_the_values_that_do_not_reach_the_sidecar(cluster, restricted):
    notes = cluster.install(restricted, mode="sidecar", sync={"dryRun": True}, replicas=3)
    assert "  replicas\n  sync.dryRun\n" in notes
    assert "CLUSTERMESH_SYNC_DRY_RUN=true" in notes


def test_the_gitops_manifest_applies_to_a_bare_cluster_and_then_changes_nothing(cluster, tmp_path):
    """It runs the values and the commands of the guide."""
    guide = (ROOT / "docs/start/install.md").read_text().partition("## GitOps")[2]
    values, script = re.findall(r"```\w+\n(.*?)```", guide, re.DOTALL)[:2]
    render, apply = map(shlex.split, script.replace("\\\n", "").splitlines())
    (tmp_path / "values.yaml").write_text(values)
    (tmp_path / "helm").symlink_to(CHART.parent)
    cluster.kubectl("delete", "--ignore-not-found", "-f", CHART / "crds")

    def install():
        with contextlib.chdir(tmp_path):
            manifest.write_text(cluster.helm(*render[1:-2]))
            cluster.kubectl(*apply[1:])
        return json.loads(cluster.kubectl("get", "-f", manifest, "-o=json"))["items"]

    def versions(objects):
        return [each["metadata"]["resourceVersion"] for each in objects]

    manifest = tmp_path / render[-1]
    try:
        installed = install()
        count = len(list(CHART.glob("crds/*.yaml")))
        crds, objects = installed[:count], installed[count:]
        assert {crd["kind"] for crd in crds} == {"CustomResourceDefinition"}
        assert cluster.get("kube-system", "servicesyncstatuses")["items"] == []
        wanted = yaml.safe_load(values)
        for each in objects:
            assert wanted["commonLabels"].items() <= each["metadata"]["labels"].items()
            assert each["metadata"].get("namespace", "kube-system") == "kube-system"
        (account,) = [each["metadata"] for each in objects if each["kind"] == "ServiceAccount"]
        assert account["annotations"] == wanted["serviceAccount"]["annotations"]
        assert versions(install()[count:]) == versions(objects)
    finally:
        cluster.kubectl("delete", "--ignore-not-found", "-f", manifest)


def test_a_second_release_is_refused(cluster, restricted):
    assert "no peer was found" in cluster.install(restricted, clusterName="west")
    with pytest.raises(CommandError, match=r"ClusterRole.*exists"):
        cluster.install("default", clusterName="west")


def test_the_patch_adds_a_sidecar_that_its_removal_takes_away_whole(cluster, restricted):
    def pod():
        deployment = cluster.get(restricted, "deployment", "clustermesh-apiserver")
        return deployment["spec"]["template"]["spec"]

    cluster.apply(restricted, *cilium.apiserver_objects())
    assert "--patch-file" in cluster.install(restricted, mode="sidecar")
    before = pod()
    patch = ["patch", "-n", restricted, "deployment", "clustermesh-apiserver", "--patch-file"]
    cluster.kubectl(*patch, SIDECAR / "patch.yaml")
    *others, added = pod()["containers"]
    assert (others, added["name"]) == (before["containers"], "clustermesh-sync")
    assert "created" in admit_pod(cluster, restricted, "clustermesh-apiserver")
    assert "no change" in cluster.kubectl(*patch, SIDECAR / "patch.yaml")

    cluster.kubectl(*patch, SIDECAR / "remove.yaml")
    assert pod() == before


def test_the_exporter_installs_alone(cluster, restricted):
    notes = cluster.install(restricted, clusterName="west", mode="exporter", exporter=EXPORTER)
    print(notes)
    assert "deploy/clustermesh-sync-exporter -- clustermesh-sync doctor" in notes
    assert "WARNING" not in notes
    assert "created" in admit_pod(cluster, restricted, "clustermesh-sync-exporter")
    assert len(cluster.get(restricted, "deployments,roles")["items"]) == 1
