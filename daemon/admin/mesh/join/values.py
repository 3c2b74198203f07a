"""Decides which of the chart's values to change, and whether a release may be upgraded. No I/O."""

import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy

from daemon.admin.mesh.join import corefile, ranges
from daemon.admin.mesh.join.facts import Chart, Facts, Request, Values, lookup
from daemon.runtime.findings import CURRENT_CONTEXT, Finding, failure

_OLDEST_KUBERNETES = (1, 29)  # for etcd as a sidecar container
_IMAGES = ("image.repository", "image.tag", "image.digest", "image.pullSecrets", "mesh.etcd.image")


def wanted(
    facts: Facts, request: Request, clusters: Sequence[Facts], name: str, number: int, cidr: bool
) -> Values:
    """The values that joining needs, by path. A new release gets the images of a member."""
    values: Values = {"clusterName": name, "exporter.clusterID": number, "mesh.enabled": True}
    if not facts.cilium_runs_mcs:
        values["mcs.enabled"] = True
    if cidr and not facts.value("mcs.clustersetServiceCIDR"):
        values["mcs.clustersetServiceCIDR"] = ranges.NAME
    if not corefile.serves_zone_itself(facts.dns_config):
        values["mcs.dns.enabled"] = True
    model = next((each for each in clusters if each.is_member and each.release), None)
    if model and not (facts.release or facts.manager or request.image):
        values |= {path: model.value(path) for path in _IMAGES if model.value(path)}
    values |= {f"image.{key}": text for key, text in request.image.items()}
    flags = {"mesh.etcd.image": request.etcd_image, "mesh.service.type": request.service_type}
    return values | {path: text for path, text in flags.items() if text}


def changes(facts: Facts, needed: Values, chart: Chart) -> Values:
    """Those of the needed values that the release does not have, by itself or by default."""

    def present(path: str) -> object:
        given = facts.value(path)
        return lookup(chart.defaults, path) if given is None else given

    return {path: value for path, value in needed.items() if present(path) != value}


def merged(values: Values, changed: Mapping[str, object]) -> Values:
    result = deepcopy(values)
    for path, value in changed.items():
        *parents, key = path.split(".")
        table = result
        for parent in parents:
            table[parent] = table.get(parent) or {}
            table = table[parent]
        table[key] = value
    return result


def in_words(path: str, value: object) -> str:
    return f"{path}={value if isinstance(value, str) else json.dumps(value)}"


def unfit(facts: Facts) -> Finding | None:
    """Why the cluster cannot be a member, whoever installs the chart."""
    context, mode = facts.context, facts.value("mode") or "deployment"
    if facts.version and _numbers(facts.version)[:2] < _OLDEST_KUBERNETES:
        message = f"it runs Kubernetes {facts.version}, and joining needs 1.29 or newer"
        fix = "Upgrade it, or give it an etcd of your own with the chart's exporter.etcd."
        return failure(context, "OldKubernetes", message, fix)
    if facts.value("exporter.etcd.endpoints"):
        message = "its exporter writes to an external etcd, whose readers would lose this cluster"
        fix = (
            "Keep that etcd, and leave this cluster out. Or, once nobody reads it there, unset "
            "exporter.enabled and exporter.etcd with `helm upgrade`, and run this again."
        )
        return failure(context, "ExternalEtcd", message, fix)
    if mode != "deployment" or facts.value("sync.dryRun"):
        setting = "sync.dryRun=true" if mode == "deployment" else f"mode={mode}"
        message = f"its release has {setting}, and join needs the daemon's own Pods to write"
        fix = "Set mode=deployment and sync.dryRun=false with `helm upgrade`, and run this again."
        return failure(context, "Mode", message, fix)
    return None


def cannot_install(facts: Facts, needed: Values, chart: Chart) -> Finding | None:
    """Why helm must not install or upgrade the chart here."""
    context, release = facts.context, facts.release
    if facts.manager:
        message = f"the chart was installed by {facts.manager}, so join does not change it"
        fix = (
            "Add the values that this prints to that installation, and then run join again:"
            f"\n  clustermesh-sync join --context {CURRENT_CONTEXT} --dry-run -o yaml"
        )
        return failure(context, "NotHelm", message, fix)
    if release is None:
        message = "the chart is not installed, and no image is known to install it with"
        fix = f"Push the image, and pass --image REGISTRY/clustermesh-sync:{chart.version}"
        return None if "image.repository" in needed else failure(context, "NoImage", message, fix)
    if release.status == "uninstalling":
        fix = (
            "Finish that, and run this again:"
            f"\n  helm -n {facts.namespace} uninstall {release.name}"
        )
        return failure(context, "Uninstalling", "its release is being uninstalled", fix)
    installed, ours = _numbers(release.chart), _numbers(chart.version)
    if installed > ours:
        message = f"it has the chart {release.chart}, and this command has only {chart.version}"
        return failure(context, "NewerChart", message, "Use the command of that version.")
    pinned = facts.value("image.tag") or facts.value("image.digest")
    if installed < ours and pinned and "image.repository" not in needed:
        message = f"its release pins the image {pinned}, which is for the chart {release.chart}"
        return failure(context, "OldImage", message, f"Pass --image, of version {chart.version}.")
    return None


def _numbers(text: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else ()
