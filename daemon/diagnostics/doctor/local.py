"""Checks the local cluster: its apiserver, its Cilium, and what each feature needs."""

from collections.abc import Sequence

from daemon.diagnostics.cilium import CiliumConfig
from daemon.diagnostics.doctor.access import denied
from daemon.diagnostics.doctor.cilium import check_cilium
from daemon.diagnostics.doctor.steps import Fault
from daemon.diagnostics.installation import DoctorSettings
from daemon.local.exports import EXPORTER_LEASE
from daemon.runtime.feature import READ, Feature
from daemon.runtime.findings import Finding, failure, ok, warning
from kube.api.client import Client
from kube.errors import ApiError, CredentialsError


async def check_local(
    client: Client, features: Sequence[Feature], options: DoctorSettings, *, cilium: bool = True
) -> tuple[list[Finding], CiliumConfig | None]:
    """Checks the apiserver, each feature's permissions, Cilium, and each feature's own checks.

    It opens the client itself, so that bad credentials become a finding. It also returns Cilium's
    config, if that could be read.
    """
    findings: list[Finding] = []
    config = None
    try:
        async with client:
            await client.request("GET", "/apis")
            findings.append(ok("apiserver", client.credentials.server))
            for feature in features:
                if feature.permissions:
                    findings.append(await _check_permissions(client, feature, options))
            if cilium:
                of_cilium, config = await check_cilium(client, options)
                findings += of_cilium
    except ApiError as error:
        if isinstance(error, CredentialsError) or error.code in (401, 403):
            cause, fix = Fault.BAD_CREDENTIALS, "check --kubeconfig and --context, or the token"
        else:
            cause, fix = Fault.NO_APISERVER, "check the server's address, and any NetworkPolicy"
        findings.append(failure("apiserver", cause, str(error), fix))
    for feature in features:
        for check in feature.checks:
            findings += await check()
    return findings, config


async def _check_permissions(client: Client, feature: Feature, options: DoctorSettings) -> Finding:
    subject, account = f"rbac: {feature.name}", options.service_account
    home = account.partition("/")[0] if account else client.credentials.namespace
    rules = [
        rule._replace(
            verbs=tuple(verb for verb in rule.verbs if verb in READ or not options.dry_run),
            namespace=(rule.namespace or home) if rule.name else None,
        )
        for rule in feature.permissions
    ]
    scope = f" in namespace {rules[0].namespace}" if rules[0].namespace else ""
    if not (missing := await denied(client, rules, account)):
        if (api := feature.api) and not await client.serves(api.resource):
            message = f"{api.problem}, so {feature.when_off}"
            return warning(f"api: {feature.name}", Fault.NOT_SERVED, message, api.fix)
        return ok(subject, ", ".join(rule.resource for rule in rules if rule.verbs) + scope)
    if feature.name == "mcs" and all(rule.name == EXPORTER_LEASE for rule in missing):
        message = (
            f"{account or 'we'} may not get the Lease {missing[0].namespace}/{EXPORTER_LEASE}, "
            "so an export that our exporter publishes is never Ready"
        )
        fix = "grant that in a Role, as the Helm chart does"
        return warning(subject, Fault.FORBIDDEN, message, fix)
    lacks = "; ".join(f"{', '.join(rule.verbs)} {rule.resource}" for rule in missing)
    message = f"{account or 'we'} may not {lacks}{scope}"
    fix = f"grant that in a {'Role' if scope else 'ClusterRole'}, as the Helm chart does"
    unread = any(verb in READ for rule in missing for verb in rule.verbs)
    if unread and (api := feature.api) and api.binding and await client.serves(api.resource):
        return failure(subject, Fault.FORBIDDEN, f"{message}, so no endpoint is added", fix)
    if feature.when_off:
        return warning(subject, Fault.FORBIDDEN, f"{message}, so {feature.when_off}", fix)
    if all(rule.resource.endswith("/finalizers") for rule in missing):
        message += ", which is needed if OwnerReferencesPermissionEnforcement is on"
        return warning(subject, Fault.FORBIDDEN, message, fix)
    return failure(subject, Fault.FORBIDDEN, message, fix)
