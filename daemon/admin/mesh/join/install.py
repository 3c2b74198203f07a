"""Checks and then carries out one cluster's step: the ServiceCIDR, the chart, and its DNS."""

from collections.abc import Iterator

from msgspec.structs import replace

from daemon.admin.mesh.clusters import Cluster, MeshError, Progress, require_rights
from daemon.admin.mesh.join import corefile, helm, ranges, survey
from daemon.admin.mesh.join.facts import CONFIG_MAPS, ConfigMap
from daemon.admin.mesh.join.plan import Plan, Step
from daemon.admin.mesh.peers import USUAL_NAMESPACE, delete_peer
from daemon.runtime.feature import Permission
from daemon.runtime.findings import Finding, failure
from kube.api.client import path_of
from kube.errors import ApiError
from kube.types import (
    FIELD_MANAGER,
    SERVICE_CIDRS,
    Object,
    ObjectMeta,
    Resource,
    ServiceCidr,
    ServiceCidrSpec,
)

_CRDS = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions", Object)
_RBAC = "rbac.authorization.k8s.io"
_WRITE = ("create", "patch")


async def check(cluster: Cluster, plan: Plan, step: Step) -> None:
    """Raises MeshError if the step would fail for a missing right, or in helm. It only reads."""
    await require_rights(cluster, _rights(plan, step))
    if step.service_cidr:
        await _create_range(cluster, step, dry_run=True)
    release = step.facts.release
    if step.runs_helm and not (release and release.is_pending):
        await _upgrade(cluster, step, "--dry-run=server")


async def install(cluster: Cluster, step: Step, progress: Progress) -> list[Finding]:
    """Does all of the step but its Peers. Returns what the user has to do about DNS."""
    facts = step.facts
    if step.service_cidr:  # before the daemon starts, so that no import waits for it
        await _create_range(cluster, step)
        progress(cluster.context, f"created the ServiceCIDR {ranges.NAME}")
    if former := step.former_entry:
        await delete_peer(cluster, former.metadata.name)
    if step.runs_helm:
        await _apply_crds(cluster)
        if facts.release and facts.release.is_pending:
            await helm.finish(cluster, facts.namespace, facts.release)
        await _upgrade(cluster, step)
        progress(
            cluster.context, "upgraded the release" if facts.release else "installed the chart"
        )
    address = await survey.dns_address(cluster.client, facts.namespace)
    if facts.manager or not address:
        return []
    # Read again, since the prompt may have been open for long.
    config = await survey.dns_config(cluster.client)
    edits, remarks = corefile.plan(cluster.context, config, address)
    for name, key, text in edits:
        if old := config.get(name):
            await cluster.client.patch(CONFIG_MAPS, old, replace(old, data=old.data | {key: text}))
        else:
            new = ConfigMap(ObjectMeta(name, USUAL_NAMESPACE), {key: text})
            await cluster.client.create(CONFIG_MAPS, new)
        progress(cluster.context, f"the ConfigMap {name} forwards clusterset.local to {address}")
    return remarks


def service_cidr(step: Step) -> ServiceCidr:
    return ServiceCidr(ObjectMeta(ranges.NAME), ServiceCidrSpec(tuple(map(str, step.service_cidr))))


async def _create_range(cluster: Cluster, step: Step, *, dry_run: bool = False) -> None:
    try:
        await cluster.client.create(SERVICE_CIDRS, service_cidr(step), dry_run=dry_run)
    except ApiError as error:
        if not error.refused:
            raise
        fix = "Name a range that it allows with --clusterset-cidr, or pass --clusterset-cidr none."
        raise MeshError(failure(cluster.context, "Clusterset", str(error), fix)) from None


async def _upgrade(cluster: Cluster, step: Step, *flags: str) -> None:
    facts = step.facts
    name = facts.release.name if facts.release else survey.RELEASE
    flags += () if facts.has_namespace else ("--create-namespace",)
    await helm.upgrade(cluster, facts.namespace, name, step.values, *flags)


async def _apply_crds(cluster: Cluster) -> None:
    """Applies the chart's CRDs, which helm itself never upgrades."""
    for crd in helm.read_crds():
        path = path_of(_CRDS, "", crd["metadata"]["name"])
        path += f"?fieldManager={FIELD_MANAGER}&force=true"
        await cluster.client.request(
            "PATCH", path, crd, content_type="application/apply-patch+yaml"
        )


def _rights(plan: Plan, step: Step) -> Iterator[Permission]:
    namespace = step.facts.namespace
    yield Permission("", "pods", ("list",), namespace=namespace)
    yield Permission("apps", "deployments", ("list",), namespace=namespace)
    if plan.peers_to_write(step) or any(each.runs_helm for each in plan.steps):
        yield Permission("clustermesh-sync.dev", "peers", ("get", *_WRITE))
    if step.former_entry:
        yield Permission("clustermesh-sync.dev", "peers", ("delete",))
    if step.dns_edits:
        yield Permission("", "configmaps", _WRITE, namespace=USUAL_NAMESPACE)
    if not step.runs_helm:
        return
    if not step.facts.has_namespace:
        yield Permission("", "namespaces", ("create",))
    yield Permission("apiextensions.k8s.io", _CRDS.plural, _WRITE)
    yield Permission(_RBAC, "clusterroles", _WRITE)
    yield Permission(_RBAC, "clusterrolebindings", _WRITE)
    for group, kinds in (
        ("", ("configmaps", "secrets", "serviceaccounts", "services")),
        ("apps", ("deployments",)),
        ("policy", ("poddisruptionbudgets",)),
        (_RBAC, ("roles", "rolebindings")),
    ):
        yield from (Permission(group, kind, _WRITE, namespace=namespace) for kind in kinds)
