"""What the chart renders."""

import json
import shutil
from importlib.metadata import version

import pytest
import typer
import yaml

from daemon.cli import app
from daemon.cli.environment import unknown_variables
from tests.ship import cilium
from tests.ship.commands import CHART, EVERY_OPTION, EXPORTER, SIDECAR, CommandError
from tests.support.features import permissions

pytestmark = pytest.mark.servers

DEFAULT_FEATURES = {"steering", "sync", "lease", "guard", "status", "events", "probes"}
PATCH = yaml.safe_load((SIDECAR / "patch.yaml").read_text())


def pod_of(deployment):
    return deployment["spec"]["template"]["spec"]


def granted(rendered, name="clustermesh-sync"):
    roles = [rendered[key] for key in (("ClusterRole", name), ("Role", name)) if key in rendered]
    return {
        (group, resource, verb)
        for role in roles
        for rule in role["rules"]
        if rule.get("resourceNames") != ["cilium-config"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


@pytest.mark.parametrize("mode", ["deployment", "sidecar"])
@pytest.mark.parametrize("options", [{}, EVERY_OPTION], ids=["default", "everything"])
def test_it_passes_strict_lint(offline, mode, options):
    values = {"clusterName": "west", "mode": mode, **options}
    assert "0 chart(s) failed" in offline.helm("lint", "--strict", CHART, values=values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"clusterName": ""}, "clusterName is required"),
        ({"clusterName": "West_1"}, "clusterName"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"sync": {"cacheTTL": "5 minutes"}}, "cacheTTL"),
        ({"sync": {"endpointsPerSlice": 1001}}, "endpointsPerSlice"),
        ({"sync": {"maxPeerBytes": "a lot"}}, "maxPeerBytes"),
        ({"sync": {"maxPeerBytes": 256}}, "maxPeerBytes"),
        ({"mcs": {"allowExportedKeys": ["team=shop"]}}, "allowExportedKeys"),
        ({"commonLabels": {"cost-centre": 42}}, "cost-centre"),
        ({"commonLabels": {"app.kubernetes.io/name": "x"}}, "cannot set app.kubernetes.io/name"),
        ({"exporter": {"enabled": True}}, "exporter.clusterID"),
        ({"exporter": EXPORTER | {"clusterID": 256}}, "exporter.maxConnectedClusters"),
        ({"exporter": {"enabled": True, "clusterID": 1}}, "exporter.etcd.endpoints"),
    ],
)
def test_a_bad_value_is_refused_by_name(offline, values, message):
    with pytest.raises(CommandError, match=message):
        offline.render(**values)


def test_it_renders_as_a_dependency_and_still_refuses_a_misspelt_value(offline, tmp_path):
    parent = tmp_path / "platform"
    shutil.copytree(CHART, parent / "charts" / CHART.name)
    dependency = {"name": CHART.name, "version": "*", "alias": "mesh", "condition": "mesh.enabled"}
    chart = {"apiVersion": "v2", "name": "platform", "version": "1.0.0"}
    (parent / "Chart.yaml").write_text(json.dumps(chart | {"dependencies": [dependency]}))

    def render(**values):
        given = {"global": {"region": "eu"}, "mesh": {"clusterName": "west", **values}}
        return [
            each
            for each in yaml.safe_load_all(offline.helm("template", parent, values=given))
            if each
        ]

    for values in (EVERY_OPTION | {"mcs": {"enabled": True}}, {"mode": "sidecar"}):
        found = {(o["kind"], o["metadata"]["name"]): o for o in render(enabled=True, **values)}
        assert found == offline.render(**values)
    assert render(enabled=False) == []
    with pytest.raises(CommandError, match="enabeld"):
        render(enabeld=True)


def test_the_default_is_two_replicas_with_a_budget_and_nothing_optional(offline):
    rendered = offline.render()
    assert rendered["Deployment", "clustermesh-sync"]["spec"]["replicas"] == 2
    others = {kind for kind, _ in rendered if "Role" not in kind}
    assert others == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service", "ServiceAccount"}


def test_common_labels_reach_every_object_and_pod_but_no_selector(offline):
    labels = EVERY_OPTION["commonLabels"].items()
    plain = offline.render(**EVERY_OPTION | {"commonLabels": {}})
    for key, found in offline.render(**EVERY_OPTION).items():
        assert labels <= found["metadata"]["labels"].items(), key
        assert plain[key]["metadata"]["labels"].items() <= found["metadata"]["labels"].items()
        spec = found.get("spec", {})
        if pod := spec.pop("template", None):
            assert labels <= pod["metadata"]["labels"].items()
            del plain[key]["spec"]["template"]
        assert spec == plain[key].get("spec", {})


def test_sidecar_mode_renders_only_roles_for_ciliums_account(offline):
    rendered = offline.render(mode="sidecar", clusterName="")
    assert all("Role" in kind or "probes" in name for kind, name in rendered)
    subjects = [s["name"] for found in rendered.values() for s in found.get("subjects", ())]
    assert subjects == ["clustermesh-apiserver"] * 2


@pytest.mark.parametrize(
    ("values", "features"),
    [
        ({}, DEFAULT_FEATURES),
        ({"mode": "sidecar"}, DEFAULT_FEATURES),
        ({"serviceCIDRGuard": {"enabled": False}}, DEFAULT_FEATURES - {"guard"}),
        ({"status": {"enabled": False}}, DEFAULT_FEATURES - {"status"}),
        (
            {"status": {"enabled": False}, "sync": {"probePeers": False}},
            DEFAULT_FEATURES - {"status", "events", "probes"},
        ),
        ({"mirrorEndpoints": {"enabled": True}}, DEFAULT_FEATURES | {"mirror"}),
        ({"mcs": {"enabled": True}}, DEFAULT_FEATURES | {"mcs"}),
        ({"consul": {"address": "consul"}}, DEFAULT_FEATURES | {"consul"}),
    ],
)
async def test_the_roles_grant_just_what_the_features_need(offline, values, features):
    assert granted(offline.render(**values)) == await permissions(features)


async def test_the_exporter_gets_its_own_rights_and_a_dry_run_can_only_read(offline):
    rendered = offline.render(**EVERY_OPTION, sync={"dryRun": True})
    assert granted(rendered, "clustermesh-sync-exporter") == await permissions({"export"})
    assert {verb for _, _, verb in granted(rendered)} == {"get", "list", "watch"}


async def test_the_exporter_gets_the_flag_and_the_rights_of_mcs_only_with_its_switch(offline):
    for enabled, features in (
        (False, {"export"}),
        (True, {"export", "export-mcs", "export-lease"}),
    ):
        rendered = offline.render(exporter=EXPORTER, mcs={"enabled": enabled})
        assert granted(rendered, "clustermesh-sync-exporter") == await permissions(features)
        deployment = rendered["Deployment", "clustermesh-sync-exporter"]
        assert ("CLUSTERMESH_SYNC_CLUSTERMESH_ENABLE_MCS_API" in str(deployment)) == enabled


def test_every_variable_sets_a_flag(offline):
    commands = typer.main.get_command(app).commands
    params = [param for name in ("run", "doctor") for param in commands[name].params]
    known = {f"CLUSTERMESH_SYNC_{param.name.upper()}" for param in params}
    deployment = offline.render(**EVERY_OPTION)["Deployment", "clustermesh-sync"]
    for source in (deployment, PATCH):
        names = {variable["name"] for variable in pod_of(source)["containers"][0]["env"]}
        ours = {name for name in names if name.startswith("CLUSTERMESH_")}
        assert "CLUSTERMESH_SYNC_CLUSTER_NAME" in ours
        assert ours - known == set()


def test_each_container_that_takes_turns_knows_its_pods_uid(offline):
    rendered = offline.render(exporter=EXPORTER)
    deployments = [each for (kind, _), each in rendered.items() if kind == "Deployment"]
    assert len(deployments) == 2
    variable = {"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}
    for each in (*deployments, PATCH):
        assert variable in pod_of(each)["containers"][0]["env"]


def test_no_container_has_a_variable_that_the_commands_refuse(offline):
    mcs = {"enabled": True, "dns": {"enabled": True}}
    rendered = offline.render(**EVERY_OPTION | {"exporter": EXPORTER, "mcs": mcs})
    pods = [pod_of(each) for (kind, _), each in rendered.items() if kind == "Deployment"]
    assert len(pods) == 3
    names = [each["name"] for pod in (*pods, pod_of(PATCH)) for each in pod["containers"][0]["env"]]
    assert unknown_variables(typer.main.get_command(app), names) == []


@pytest.mark.parametrize(
    ("values", "flag", "parsed"),
    [
        ({"sync": {"maxPeerBytes": "256Mi"}}, "max_peer_bytes", 256 << 20),
        ({"sync": {"maxPeerBytes": 256 << 20}}, "max_peer_bytes", 256 << 20),
        (
            {"mcs": {"enabled": True, "clustersetIPHoldPeriod": "1h"}},
            "clusterset_ip_hold_period",
            3600,
        ),
        (
            {"mcs": {"enabled": True, "allowExportedKeys": ["*", "example.com/*", "team"]}},
            "allow_exported_keys",
            "*,example.com/*,team",
        ),
    ],
)
def test_an_optional_value_reaches_its_flag_only_when_set(offline, values, flag, parsed):
    def variables(**values):
        pod = pod_of(offline.render(**values)["Deployment", "clustermesh-sync"])
        return {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}

    name, run = f"CLUSTERMESH_SYNC_{flag.upper()}", typer.main.get_command(app).commands["run"]
    assert name not in variables(mcs={"enabled": True})
    text = variables(**values)[name]
    context = run.make_context("run", ["--cluster-name=west", f"--{flag.replace('_', '-')}={text}"])
    assert context.params[flag] == parsed
    warning = offline.helm("template", CHART, values=values | {"mode": "sidecar"})
    assert f"{name}={text}" in warning


@pytest.mark.parametrize("kind", ["configMap", "secret"])
def test_a_ca_bundle_takes_the_place_of_both_cas(offline, kind):
    bundle = {"enabled": True, "name": "roots", "useSecret": kind == "secret"}
    deployment = offline.render(cilium={"caBundle": bundle})["Deployment", "clustermesh-sync"]
    origins = [
        (item["path"], source_kind, source["name"])
        for sources in pod_of(deployment)["volumes"][0]["projected"]["sources"]
        for source_kind, source in sources.items()
        for item in source.get("items", ())
        if item["path"].endswith("-ca.crt")
    ]
    assert origins == [
        (f"{stem}-etcd-client-ca.crt", kind, "roots") for stem in ("common", "local")
    ]


def test_the_sidecar_cannot_make_its_pod_unready_by_a_probe_a_port_or_a_mount(offline):
    (container,), (behind_cache, volume) = pod_of(PATCH)["containers"], pod_of(PATCH)["volumes"]
    assert not [field for field in container if field.endswith("Probe")]
    theirs = pod_of(cilium.apiserver_objects()[1])["containers"]
    taken = {port["containerPort"] for other in theirs for port in other["ports"]}
    assert taken.isdisjoint(port["containerPort"] for port in container["ports"])
    sources = volume["projected"]["sources"]
    assert all(source["secret"]["optional"] for source in sources)
    charts = pod_of(offline.render()["Deployment", "clustermesh-sync"])
    assert sources == charts["volumes"][0]["projected"]["sources"]
    for pod, mounted in ((pod_of(PATCH), behind_cache), (charts, charts["volumes"][1])):
        secret = mounted["secret"]
        assert (secret["secretName"], secret["optional"]) == ("cilium-kvstoremesh", True)
        paths = {m["name"]: m["mountPath"] for m in pod["containers"][0]["volumeMounts"]}
        assert paths[mounted["name"]] == "/var/lib/cilium/kvstoremesh"


def test_the_component_adds_the_sidecar_and_takes_an_image_override(offline, tmp_path):
    kustomization = {
        "resources": ["cilium.yaml"],
        "components": ["sidecar"],
        "images": [{"name": "clustermesh-sync", "newName": "example/sync"}],
    }
    (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))
    (tmp_path / "sidecar").symlink_to(SIDECAR)
    deployment = cilium.apiserver_objects()[1]
    deployment["metadata"]["namespace"] = "kube-system"
    (tmp_path / "cilium.yaml").write_text(json.dumps(deployment))
    built = yaml.safe_load(offline.kubectl("kustomize", tmp_path))
    images = {c["name"]: c["image"].partition(":")[0] for c in pod_of(built)["containers"]}
    assert images.pop("clustermesh-sync") == "example/sync"
    assert set(images) == {"etcd", "apiserver", "kvstoremesh"}
    assert pod_of(built)["containers"][-1]["name"] == "clustermesh-sync"
    assert not [field for field in pod_of(built) if field.startswith("$")]


def test_the_package_the_image_and_the_sidecars_patch_have_the_charts_version(offline):
    """The patch is a plain file, so it holds the only copy of the version."""
    chart = yaml.safe_load(offline.helm("show", "chart", CHART))
    assert chart["version"] == chart["appVersion"] == version("clustermesh-sync")
    for source in (offline.render()["Deployment", "clustermesh-sync"], PATCH):
        assert pod_of(source)["containers"][0]["image"] == f"clustermesh-sync:{chart['version']}"


def alerts_of(rendered):
    groups = rendered["PrometheusRule", "clustermesh-sync"]["spec"]["groups"]
    return {rule["alert"] for group in groups for rule in group["rules"]}


def test_exporter_mode_renders_the_exporter_and_its_monitoring_but_no_daemon(offline):
    values = EVERY_OPTION | {"mode": "exporter", "exporter": EXPORTER | {"enabled": False}}
    rendered = offline.render(**values)
    assert {kind for kind, name in rendered if "exporter" not in name} == {
        "NetworkPolicy",
        "PrometheusRule",
    }
    assert "ClusterMeshSyncNobodyExports" in alerts_of(rendered)
    assert "ClusterMeshSyncHasNoLeader" not in alerts_of(rendered)
    assert "ClusterMeshSyncNobodyExports" not in alerts_of(offline.render(alerts={"enabled": True}))

    deployment = rendered["Deployment", "clustermesh-sync-exporter"]
    labels = deployment["spec"]["template"]["metadata"]["labels"].items()
    service = rendered["Service", "clustermesh-sync-exporter-metrics"]
    monitor = rendered["ServiceMonitor", "clustermesh-sync-exporter"]["spec"]
    policy = rendered["NetworkPolicy", "clustermesh-sync"]["spec"]
    assert service["spec"]["selector"].items() <= labels
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert policy["podSelector"]["matchLabels"].items() <= labels
    (container,) = pod_of(deployment)["containers"]
    assert container["ports"][0]["containerPort"] == policy["ingress"][0]["ports"][0]["port"]
    assert {"startupProbe", "livenessProbe", "readinessProbe"} <= set(container)
    needed = {f"CLUSTERMESH_SYNC_{n}" for n in ("CLUSTER_NAME", "CLUSTER_ID", "ETCD_CONFIG")}
    assert needed <= {variable["name"] for variable in container["env"]}
