"""What the chart renders with mesh.enabled."""

import shutil

import pytest
import typer
import yaml

from daemon.cli import app
from daemon.cli.environment import unknown_variables
from tests.ship.commands import CHART, EXPORTER, CommandError
from tests.ship.test_chart import DEFAULT_FEATURES, granted, pod_of
from tests.support.features import permissions

pytestmark = pytest.mark.servers

NAME = "clustermesh-sync-exporter"


def joined(**mesh):
    return {"exporter": {"clusterID": 2}, "mesh": {"enabled": True, **mesh}}


def variables(rendered, name):
    env = pod_of(rendered["Deployment", name])["containers"][0]["env"]
    return {each["name"].removeprefix("CLUSTERMESH_SYNC_"): each.get("value") for each in env}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"mesh": {"enabled": True}}, "exporter.clusterID"),
        (joined() | {"exporter": EXPORTER}, "cannot write exporter.etcd.endpoints too"),
        (joined(service={"type": "ExternalName"}), "/mesh/service/type"),
        (joined(caLifetime="10 years"), "caLifetime"),
    ],
)
def test_a_bad_value_is_refused_by_name(offline, values, message):
    with pytest.raises(CommandError, match=message):
        offline.render(**values)


def test_a_cluster_without_sidecar_containers_is_refused(offline):
    with pytest.raises(CommandError, match=r"needs Kubernetes 1\.29"):
        offline.helm(
            "template", CHART, "--kube-version=1.28.9", "--set=clusterName=a", values=joined()
        )


def test_the_load_balancer_is_internal_unless_that_is_turned_off(offline):
    def service(**values):
        return offline.render(**joined(service=values))["Service", "clustermesh-sync-mesh"]

    gke = "networking.gke.io/load-balancer-type"
    default = service()
    assert default["spec"]["type"] == "LoadBalancer"
    assert default["metadata"]["annotations"].keys() >= {
        gke,
        "service.beta.kubernetes.io/aws-load-balancer-scheme",
        "service.beta.kubernetes.io/azure-load-balancer-internal",
    }
    assert service(annotations={gke: "External"})["metadata"]["annotations"][gke] == "External"
    assert "annotations" not in service(internal=False)["metadata"]
    on_nodes = service(type="NodePort", nodePort=32379)
    assert "annotations" not in on_nodes["metadata"]
    assert on_nodes["spec"]["ports"][0]["nodePort"] == 32379


def test_helm_is_told_to_keep_the_ca(offline):
    secret = offline.render(**joined())["Secret", "clustermesh-sync-ca"]
    assert secret["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


async def test_the_roles_reach_one_secret_and_nodes_only_for_a_node_port(offline):
    rendered = offline.render(**joined())
    needed = await permissions({"export", "member", "authority"})
    assert granted(rendered, NAME) == needed
    assert granted(rendered) == await permissions(DEFAULT_FEATURES | {"peers", "identity"})
    on_nodes = offline.render(**joined(service={"type": "NodePort"}))
    assert granted(on_nodes, NAME) - needed == {("", "nodes", "list"), ("", "nodes", "watch")}
    rules = [rule for each in rendered.values() for rule in each.get("rules", ())]
    assert [(r["resourceNames"], r["verbs"]) for r in rules if "secrets" in r["resources"]] == [
        (["clustermesh-sync-ca"], ["get", "list", "watch", "patch"]),
        (["clustermesh-sync-ca"], ["get", "list", "watch"]),
    ]


def test_the_values_reach_the_processes_and_peers_reach_the_listener(offline):
    values = joined(
        endpoints=["a.example:1", "[fd00::1]:2"],
        certificateLifetime="1h",
        caLifetime="2h",
        etcd={"compactionPeriod": "3s"},
    )
    rendered = offline.render(**values, networkPolicy={"enabled": True})
    shared = {"MESH": "true", "CERTIFICATE_LIFETIME": "1h"}
    own = {
        "MESH_ENDPOINTS": "a.example:1,[fd00::1]:2",
        "CA_LIFETIME": "2h",
        "ETCD_COMPACTION_PERIOD": "3s",
    }
    assert shared.items() <= variables(rendered, "clustermesh-sync").items()
    found = variables(rendered, NAME)
    assert (shared | own).items() <= found.items()
    names = [f"CLUSTERMESH_SYNC_{name}" for name in found if not name.startswith("POD_")]
    assert unknown_variables(typer.main.get_command(app), names) == []
    (port,) = rendered["Service", "clustermesh-sync-mesh"]["spec"]["ports"]
    (rule,) = rendered["NetworkPolicy", "clustermesh-sync-mesh"]["spec"]["ingress"]
    assert rule == {"ports": [{"port": port["targetPort"], "protocol": "TCP"}]}
    assert found["LISTEN_ADDRESS"].endswith(f":{port['targetPort']}")


def test_reused_values_without_mesh_get_its_defaults(offline, tmp_path):
    """With --reuse-values, helm takes the defaults from the installed chart, which has none."""
    chart = shutil.copytree(CHART, tmp_path / CHART.name)
    old = yaml.safe_load((CHART / "values.yaml").read_text())
    del old["mesh"]
    (chart / "values.yaml").write_text(yaml.safe_dump(old))
    for values in ({}, joined(), joined(service={"internal": False}, etcd={"quotaMiB": 64})):
        given = {"clusterName": "west", **values}
        expected = offline.helm("template", CHART, values=given)
        assert offline.helm("template", chart, values=given) == expected
