"""What the chart says of values that do not reach the sidecar."""

import re

import pytest
import yaml

from tests.ship.commands import CHART, EVERY_OPTION, EXPORTER

pytestmark = pytest.mark.servers

# What sidecar mode does use. The sidecar reads the cluster's name from cilium-config.
USED = re.compile(
    r"(clusterName|mode|sidecar|commonLabels|status|serviceCIDRGuard\.enabled|serviceMonitor"
    r"|alerts|dashboard|readerRole|exporter|mcs\.dns"
    r"|mesh\.(endpoints|caLifetime|service|etcd))\b"
)


def leaves(values, prefix=""):
    found = {}
    for key, value in values.items():
        nested = value and isinstance(value, dict)
        found |= leaves(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return found


def warned_of(offline, **values):
    """The values and variables that the manifest's warning lists."""
    manifest = offline.helm("template", CHART, values={"mode": "sidecar", **values})
    return re.findall(r"^#   (.+)$", manifest, re.MULTILINE)


def test_each_value_is_used_or_listed_as_ignored_with_its_default():
    defaults = leaves(yaml.safe_load((CHART / "values.yaml").read_text()))
    ignores = yaml.safe_load((CHART / "files" / "sidecar-ignores.yaml").read_text())
    unused = {name: value for name, value in defaults.items() if not USED.match(name)}
    assert leaves(ignores["daemon"] | ignores["pods"]) == unused


def test_each_ignored_value_is_named_with_the_variable_to_set_instead(offline):
    assert warned_of(
        offline,
        image={"repository": "example/sync"},
        resources={"limits": {"cpu": 2}},
        sync={"cacheTTL": "5m", "defaultGlobalNamespace": False, "endpointsPerSlice": 100},
        nodeSelector={"pool": "system"},
        status={"enabled": False},
    ) == [
        "image.repository",
        "nodeSelector",
        "resources.limits.cpu",
        "sync.cacheTTL",
        "sync.defaultGlobalNamespace",
        "CLUSTERMESH_SYNC_CLUSTERMESH_CACHE_TTL=5m",
        "CLUSTERMESH_SYNC_CLUSTERMESH_DEFAULT_GLOBAL_NAMESPACE=false",
    ]


def test_defaults_other_modes_and_the_exporters_pod_settings_raise_no_warning(offline):
    assert warned_of(offline) == []
    assert warned_of(offline, **EVERY_OPTION, clusterName="west", mode="deployment") == []
    beside = {"clusterName": "west", "exporter": EXPORTER, "image": {"repository": "example/sync"}}
    assert warned_of(offline, **beside, replicas=3) == ["replicas"]
