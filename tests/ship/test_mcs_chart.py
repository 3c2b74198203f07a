"""The chart's CRDs for Multi-Cluster Services, and its DNS server."""

import pytest

from tests.ship.commands import Commands
from tests.ship.test_chart import alerts_of, granted
from tests.support.features import permissions
from tests.support.mcs_crds import MCS_CRDS

pytestmark = pytest.mark.servers

DNS = "clustermesh-sync-dns"
EXPORTS, IMPORTS = (f"service{kind}s.multicluster.x-k8s.io" for kind in ("export", "import"))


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
