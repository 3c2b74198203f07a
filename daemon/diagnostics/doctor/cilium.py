"""Checks that the local Cilium's settings do not conflict with ours."""

from daemon.diagnostics.cilium import (
    SYNC_KEY,
    TURN_OFF_CILIUM_SYNC,
    CiliumConfig,
    has_no_cilium,
    read_cilium_config,
)
from daemon.diagnostics.doctor.access import denied
from daemon.diagnostics.doctor.agents import check_agents
from daemon.diagnostics.doctor.steps import Fault
from daemon.diagnostics.installation import DoctorSettings
from daemon.runtime.feature import Permission
from daemon.runtime.findings import Finding, failure, ok, warning
from kube.api.client import Client
from kube.errors import ApiError

_OPERATOR = "cilium-operator"
_FINALIZERS = Permission("", "services/finalizers", ("update",))
_WHY_NEEDED = "Cilium's MCS controllers need that if OwnerReferencesPermissionEnforcement is on"


async def check_cilium(
    client: Client, options: DoctorSettings
) -> tuple[list[Finding], CiliumConfig | None]:
    check = "cilium-config"
    try:
        config = await read_cilium_config(client, options.cilium_namespace)
        if config is None and options.mesh:
            return [ok(check, "there is none, and a joined cluster needs no Cilium")], None
        if config is None and not options.cilium_namespace and await has_no_cilium(client):
            return [ok(check, "there is none, so this cluster has no Cilium")], None
        why = "it was not found"
    except ApiError as error:
        config, why = None, str(error)
    if config is None:
        detail = f"cannot tell whether Cilium's own sync is on: {why}"
        fix = "with Cilium, pass --cilium-namespace, as a user who may get cilium-config there"
        return [warning(check, Fault.CILIUM_UNKNOWN, detail, fix)], None
    findings = [ok(check, f"Cilium's own sync is off in {config.where}")]
    if config.syncs:
        detail = f"{SYNC_KEY} is on in {config.where}, so two controllers would write each slice"
        findings = [failure(check, Fault.CILIUM_SYNC_ON, detail, TURN_OFF_CILIUM_SYNC)]
    name = config.data.get("cluster-name")
    if name and options.cluster_name not in (None, name):
        detail = f"Cilium calls this cluster {name}, not {options.cluster_name}"
        fix = "give --cluster-name Cilium's name, or this cluster's own records may be imported"
        findings.append(warning(check, Fault.WRONG_CLUSTER_NAME, detail, fix))
    findings += await check_agents(client, config.metadata.namespace)
    if config.runs_mcs and options.clustermesh_enable_mcs_api:
        findings.append(_both_run_mcs(config, options))
    if config.runs_mcs:
        findings.append(await _check_operator(client, config))
    return findings, config


def _both_run_mcs(config: CiliumConfig, options: DoctorSettings) -> Finding:
    detail = f"Cilium's own MCS is on in {config.where}, so ours stands aside and writes no import"
    fix = (
        "turn ours off: set mcs.enabled=false in our chart, or drop --clustermesh-enable-mcs-api; "
        "Cilium's derived Services still get their slices"
    )
    if options.clusterset_service_cidr:
        fix = (
            "turn Cilium's off, since it has no ClusterSet IPs: in its chart, set "
            "clustermesh.mcsapi.enabled=false, but let clustermesh-apiserver keep "
            "--clustermesh-enable-mcs-api and its right to watch serviceexports; "
            "then restart cilium-operator"
        )
    return failure("cilium-mcs", Fault.CILIUM_MCS_ON, detail, fix)


async def _check_operator(client: Client, config: CiliumConfig) -> Finding:
    """Checks that cilium-operator may update services/finalizers, which its MCS needs.

    Cilium's chart grants that only while Cilium's own EndpointSlice sync is on.
    """
    namespace, role = config.metadata.namespace, f"{_OPERATOR}-finalizers"
    account, right = f"{namespace}/{_OPERATOR}", "update services/finalizers"
    grant = (
        f"\n  kubectl create clusterrole {role} --verb=update --resource=services/finalizers"
        f"\n  kubectl create clusterrolebinding {role} --clusterrole={role} "
        f"--serviceaccount={namespace}:{_OPERATOR}"
    )
    if config.syncs:
        detail = (
            f"with its sync off, Cilium's chart no longer lets {account} {right}; {_WHY_NEEDED}"
        )
        fix = f"grant it before you turn the sync off, unless you have:{grant}"
        return warning(_OPERATOR, Fault.OPERATOR_UNKNOWN, detail, fix)
    try:
        missing = await denied(client, [_FINALIZERS], account)
    except ApiError as error:
        if error.code != 403:
            raise
        detail = (
            f"we may not ask whether {account} may {right}, which Cilium's chart does not allow "
            f"with its sync off; {_WHY_NEEDED}"
        )
        fix = f"run doctor as an administrator to find out, or grant it unless you have:{grant}"
        return warning(_OPERATOR, Fault.OPERATOR_UNKNOWN, detail, fix)
    if missing:
        detail = f"{account} may not {right}, since its sync is off; {_WHY_NEEDED}"
        return warning(_OPERATOR, Fault.OPERATOR_FORBIDDEN, detail, f"grant it:{grant}")
    return ok(_OPERATOR, f"it may {right}, for its MCS controllers")
