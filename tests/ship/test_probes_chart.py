"""What the chart does so that our Pods can probe, and be probed."""

import pytest

from daemon.local.own_pods import PROBE_PORT, PROBES_LABEL

pytestmark = pytest.mark.servers

MEMBER = {
    "mesh": {"enabled": True},
    "exporter": {"clusterID": 2},
    "mcs": {"enabled": True, "dns": {"enabled": True}},
    "networkPolicy": {
        "enabled": True,
        "metricsFrom": [{"namespaceSelector": {}}],
        "egress": [{"ports": [{"port": 6443}]}],
    },
}
NAME = "clustermesh-sync-probes"


@pytest.mark.parametrize("probes", [True, False])
def test_every_pod_of_a_member_answers_and_is_listed_whether_or_not_it_probes(offline, probes):
    rendered = offline.render(**MEMBER, sync={"probePeers": probes})
    service, policy = rendered["Service", NAME], rendered["NetworkPolicy", "clustermesh-sync"]
    pods = {n: o["spec"]["template"] for (kind, n), o in rendered.items() if kind == "Deployment"}
    assert len(pods) == 3
    assert PROBES_LABEL in service["metadata"]["labels"]
    for name, pod in pods.items():
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        variables = {v["name"]: v.get("value") for v in pod["spec"]["containers"][0]["env"]}
        assert variables["CLUSTERMESH_SYNC_PROBE_ADDRESS"] == f"[$(POD_IP)]:{PROBE_PORT}"
        if name == "clustermesh-sync":
            assert variables["CLUSTERMESH_SYNC_PROBE_PEERS"] == str(probes).lower()
    assert {"ports": [{"port": PROBE_PORT, "protocol": "TCP"}]} in policy["spec"]["ingress"]
    egress = {port["port"] for rule in policy["spec"]["egress"] for port in rule["ports"]}
    assert egress == ({6443, PROBE_PORT, 4240} if probes else {6443})
    assert (("ConfigMap", NAME) in rendered) == probes


def test_a_sidecars_pods_are_listed_too(offline):
    service = offline.render(mode="sidecar")["Service", f"{NAME}-sidecar"]
    assert service["spec"]["selector"] == {"k8s-app": "clustermesh-apiserver"}
    assert PROBES_LABEL in service["metadata"]["labels"]
