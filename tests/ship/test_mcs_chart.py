"""The chart's CRDs for Multi-Cluster Services, and its DNS server."""

import json

import pytest
import yaml

from tests.compatibility.release import RELEASES, install
from tests.ship.commands import EXPORTER, CommandError, Commands
from tests.ship.test_chart import alerts_of, granted
from tests.support.features import permissions
from tests.support.mcs_crds import MCS_CRDS

pytestmark = pytest.mark.servers

DNS = "clustermesh-sync-dns"
EXPORTS, IMPORTS = (f"service{kind}s.multicluster.x-k8s.io" for kind in ("export", "import"))
KEEP = "helm.sh/resource-policy=keep"
RELEASE_LABEL = "multicluster.x-k8s.io/release-version"
# Cilium's operator replaces a CRD that lacks either label, or has lower values than its own.
STANDARD = {RELEASE_LABEL: "v0.5.0", "multicluster.x-k8s.io/crd-schema-revision": "0"}


async def test_the_dns_server_has_least_rights_an_address_a_policy_and_monitoring(offline):
    on = {"enabled": True}
    extras = {"networkPolicy": on, "serviceMonitor": on, "alerts": on}
    rendered = offline.render(mcs={"dns": on | {"clusterIP": "10.96.0.11"}}, **extras)
    assert granted(rendered, DNS) == await permissions({"dns"})
    assert "ClusterMeshSyncNobodyServesDNS" in alerts_of(rendered)
    labels = rendered["Deployment", DNS]["spec"]["template"]["metadata"]["labels"].items()
    service, policy = rendered["Service", DNS]["spec"], rendered["NetworkPolicy", DNS]["spec"]
    assert service["clusterIP"] == "10.96.0.11"
    assert policy["ingress"][0]["ports"] == [
        {"port": port["targetPort"], "protocol": port["protocol"]} for port in service["ports"]
    ]
    assert policy["podSelector"]["matchLabels"].items() <= labels
    assert rendered["Service", f"{DNS}-metrics"]["spec"]["selector"].items() <= labels
    assert {("ServiceMonitor", DNS), ("PodDisruptionBudget", DNS)} <= rendered.keys()

    without = offline.render(**extras)
    assert not [name for _, name in without if DNS in name]
    assert "ClusterMeshSyncNobodyServesDNS" not in alerts_of(without)


async def test_only_an_exporter_without_a_daemon_writes_conditions(offline):
    name, flag = "clustermesh-sync-exporter", "CLUSTERMESH_SYNC_WRITE_EXPORT_STATUS"
    alone = offline.render(mode="exporter", exporter=EXPORTER, mcs={"enabled": True})
    features = {"export", "export-mcs", "export-lease", "export-status"}
    assert granted(alone, name) == await permissions(features)
    assert {("CustomResourceDefinition", EXPORTS), ("RoleBinding", name)} <= alone.keys()
    assert flag in str(alone["Deployment", name])
    assert flag not in str(offline.render(exporter=EXPORTER, mcs={"enabled": True}))
    assert flag not in str(offline.render(mode="exporter", exporter=EXPORTER))


async def test_the_crds_come_with_the_switch_stay_for_good_and_replace_nobodys(scene):
    plane = await scene.control_plane()
    cluster = await Commands.create(scene.directory, plane.kubeconfig)

    def crds():
        found = [each["metadata"] for each in cluster.get("default", "crds")["items"]]
        return {
            each["name"]: (each["uid"], each.get("labels", {}).get("app.kubernetes.io/managed-by"))
            for each in found
            if each["name"] in (EXPORTS, IMPORTS)
        }

    cluster.kubectl("create", "-f", MCS_CRDS / "serviceexport.yaml")
    theirs = crds()
    cluster.install("default", clusterName="west")
    assert crds() == theirs
    cluster.install("default", clusterName="west", mcs={"enabled": True, "dns": {"enabled": True}})
    both = crds()
    assert (both[EXPORTS], both[IMPORTS][1]) == (theirs[EXPORTS], "Helm")
    cluster.helm("uninstall", "-n", "default", "clustermesh-sync")
    assert crds() == both
    for enabled in (True, False):
        cluster.install("default", clusterName="west", mcs={"enabled": enabled})
        assert crds() == both


def another_implementations(name, labels):
    crd = yaml.safe_load((MCS_CRDS / f"{name.partition('s.')[0]}.yaml").read_text())
    crd["metadata"]["labels"] = labels
    for version in crd["spec"]["versions"]:
        version["schema"]["openAPIV3Schema"]["description"] = "As in the standard's repository."
    return crd


async def test_an_upgrade_labels_our_crds_and_leaves_those_that_replaced_them(scene):
    plane = await scene.control_plane()
    cluster = await Commands.create(scene.directory, plane.kubeconfig)
    values = {"clusterName": "west", "mcs": {"enabled": True}}

    def crds():
        return cluster.get("default", "crds", EXPORTS, IMPORTS)["items"]

    unlabelled = await install(RELEASES[1])
    cluster.helm("install", "-n", "default", "clustermesh-sync", unlabelled.chart, values=values)
    before = crds()
    # Also with our switch off, as for a move to Cilium's Multi-Cluster Services.
    for enabled in (False, True, True):
        cluster.install("default", clusterName="west", mcs={"enabled": enabled})
        for old, new in zip(before, crds(), strict=True):
            assert STANDARD.items() <= new["metadata"]["labels"].items()
            assert new["metadata"]["uid"] == old["metadata"]["uid"]

    # An apply of the same release leaves all our labels. A replace leaves no annotation.
    applied = json.dumps(another_implementations(EXPORTS, STANDARD))
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f-", stdin=applied)
    newer = another_implementations(IMPORTS, STANDARD | {RELEASE_LABEL: "v0.5.2"})
    cluster.kubectl("replace", "-f-", stdin=json.dumps(newer))
    with pytest.raises(CommandError, match=f"kubectl annotate crd {IMPORTS} {KEEP}"):
        cluster.install("default", **values)
    cluster.kubectl("annotate", "crd", IMPORTS, KEEP)
    theirs = crds()
    for _ in range(2):
        cluster.install("default", **values)
        assert crds() == theirs
