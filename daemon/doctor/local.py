"""Checks the local cluster: its apiserver, our permissions there, its Cilium and its Consul."""

from collections.abc import Callable

from daemon.cli.doctor import DoctorOptions
from daemon.consul.client import Consul
from daemon.consul.errors import ConsulError
from daemon.consul.leftovers import check_access
from daemon.doctor.access import denied, serves
from daemon.doctor.cilium import SYNC_KEY, TURN_OFF_CILIUM_SYNC, read_cilium_config
from daemon.doctor.findings import Fault, Finding, failure, ok, warning
from daemon.doctor.permissions import PERMISSIONS, Rule
from daemon.status.model import STATUSES
from kube.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import ApiError, CredentialsError
from kube.types import SERVICE_CIDRS

# The daemon runs without these, and this is what it then lacks.
_OPTIONAL = {
    "guard": "the ServiceCIDR guard is off",
    "status": "status objects are off",
    "events": "no Events are recorded",
}


async def check_local(options: DoctorOptions) -> list[Finding]:
    findings: list[Finding] = []
    problems: list[str] = []
    credentials = kubeconfig_credentials(options.kubeconfig, options.context, problems.append)
    try:
        async with Client(credentials, timeout=options.timeout) as client:
            await client.request("GET", "/apis")
            findings.append(ok("apiserver", client.credentials.server))
            for feature in _features(options):
                findings.append(await _check_feature(client, feature, options))
            findings += await _check_cilium(client, options)
    except ApiError as error:
        if isinstance(error, CredentialsError) or error.code in (401, 403):
            cause, fix = Fault.BAD_CREDENTIALS, "check --kubeconfig and --context, or the token"
        else:
            cause, fix = Fault.NO_APISERVER, "check the server's address, and any NetworkPolicy"
        findings.append(failure("apiserver", cause, str(error), fix))
    for problem in dict.fromkeys(problems):
        findings.append(warning("kubeconfig", Fault.KUBECONFIG, problem, "correct the kubeconfig"))
    if options.consul_address and options.cluster_name:
        findings.append(
            await _check_consul(options.consul_address, options.cluster_name, options.dry_run)
        )
    return findings


async def _check_consul(address: str, cluster_name: str, dry_run: bool) -> Finding:
    try:
        async with Consul(address) as consul:
            await (consul.nodes() if dry_run else check_access(consul, cluster_name))
    except ConsulError as error:
        return failure("consul", Fault.NO_CONSUL, str(error), error.fix or "check Consul's health")
    return ok("consul", f"{address} lets our token {'read' if dry_run else 'write'} our nodes")


def _features(options: DoctorOptions) -> list[str]:
    writes = not options.dry_run
    chosen = {
        "sync": True,
        "lease": writes and options.leader_election,
        "mirror": options.mirror_endpoints,
        "guard": True,
        "status": writes,
        "events": writes,
    }
    return [feature for feature, on in chosen.items() if on]


async def _check_feature(client: Client, feature: str, options: DoctorOptions) -> Finding:
    check, account = f"rbac: {feature}", options.service_account
    namespace = name = ""
    if feature == "lease":
        home = account.partition("/")[0] if account else client.credentials.namespace
        namespace, name = options.lease_namespace or home, options.lease_name
    rules = [rule.reads() if options.dry_run else rule for rule in PERMISSIONS[feature]]
    scope = f" in namespace {namespace}" if namespace else ""
    missing = await denied(client, rules, namespace=namespace, name=name, account=account)
    if not missing:
        resources = ", ".join(rule.resource for rule in rules if rule.verbs)
        return await _check_api(client, feature) or ok(check, resources + scope)
    detail = f"{account or 'we'} may not {_describe(missing)}{scope}"
    fix = f"grant that in a {'Role' if namespace else 'ClusterRole'}, as the Helm chart does"
    report: Callable[[str, str, str, str], Finding] = warning
    if feature in _OPTIONAL:
        detail += f", so {_OPTIONAL[feature]}"
    elif all(rule.resource.endswith("/finalizers") for rule in missing):
        detail += ", which matters if OwnerReferencesPermissionEnforcement is on"
    else:
        report = failure
    return report(check, Fault.FORBIDDEN, detail, fix)


def _describe(rules: list[Rule]) -> str:
    return "; ".join(f"{', '.join(rule.verbs)} {rule.resource}" for rule in rules)


async def _check_api(client: Client, feature: str) -> Finding | None:
    if feature == "guard" and not await serves(client, SERVICE_CIDRS):
        lack, fix = "servicecidrs are not served", "it needs Kubernetes 1.33 or newer"
    elif feature == "status" and not await serves(client, STATUSES):
        lack = "the ServiceSyncStatus CRD is not installed"
        fix = "install it from the chart:\n  kubectl apply -f helm/clustermesh-sync/crds/"
    else:
        return None
    return warning(f"api: {feature}", Fault.NOT_SERVED, f"{lack}, so {_OPTIONAL[feature]}", fix)


async def _check_cilium(client: Client, options: DoctorOptions) -> list[Finding]:
    check = "cilium-config"
    try:
        config = await read_cilium_config(client, options.cilium_namespace)
        why = "it was not found"
    except ApiError as error:
        config, why = None, str(error)
    if config is None:
        detail = f"cannot tell whether Cilium's own sync is on: {why}"
        fix = "pass --cilium-namespace, as a user who may get the ConfigMap cilium-config there"
        return [warning(check, Fault.CILIUM_UNKNOWN, detail, fix)]
    findings = [ok(check, f"Cilium's own sync is off in {config.where}")]
    if config.syncs:
        detail = f"{SYNC_KEY} is on in {config.where}, so two controllers would write each slice"
        findings = [failure(check, Fault.CILIUM_SYNC_ON, detail, TURN_OFF_CILIUM_SYNC)]
    name = config.data.get("cluster-name")
    if name and options.cluster_name not in (None, name):
        detail = f"Cilium calls this cluster {name}, not {options.cluster_name}"
        fix = "give --cluster-name Cilium's name, or this cluster's own records may be imported"
        findings.append(warning(check, Fault.WRONG_CLUSTER_NAME, detail, fix))
    return findings
