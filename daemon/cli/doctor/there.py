"""Has a cluster's daemon run doctor's checks, and runs from here those that it cannot."""

from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from daemon.cli.doctor.here import client_for, examine_here, examine_local
from daemon.cli.options.doctor import DoctorCommand, DoctorOptions
from daemon.cli.options.flags import VARIABLE_PREFIX
from daemon.cli.settings import settings_from
from daemon.debug.client import connect
from daemon.debug.target import Target
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.deployment import NAME, Deployed, find_deployment
from daemon.diagnostics.doctor.access import denied
from daemon.diagnostics.doctor.cilium import check_cilium
from daemon.diagnostics.doctor.examination import Examination
from daemon.diagnostics.doctor.local import check_local
from daemon.diagnostics.doctor.steps import Fault, passed
from daemon.diagnostics.installation import DoctorSettings
from daemon.diagnostics.no_answer import NoAnswerError, Silence
from daemon.runtime.feature import Permission
from daemon.runtime.findings import Finding, Severity, failure, warning
from kube.errors import ApiError

_CALL_TIMEOUT = 150.0  # the daemon's own limit, for another caller's run and then for ours
_LEAST_TIMEOUT = 10.0  # finding that a Lease has expired takes a few seconds
_REVIEW_OTHERS = Permission("authorization.k8s.io", "subjectaccessreviews", ("create",))
_FIND_PODS = (
    "see whether its Pods run, and read their logs:\n  kubectl get pods -A "
    "-l 'app.kubernetes.io/name in (clustermesh-apiserver,clustermesh-sync)'"
)


async def examine_there(options: DoctorCommand, target: Target) -> Examination:
    """Examines one cluster. Raises NoAnswerError if it is optional, and has no daemon.

    1. If the user has named the peers' files or an exporter's etcd, check those from here.
    2. Otherwise ask the daemon. Without an answer, check what the apiserver shows.
    3. Check this cluster from here if the user has described an installation of their own, and
       otherwise only Cilium, of which the user may read more than the daemon.
    """
    if target.kubeconfig:
        options = replace(options, kubeconfig=target.kubeconfig)
        if options.is_given("clustermesh_config") or options.etcd_config:
            return await examine_here(options, target.context)
    try:
        timeout = max(options.timeout, _LEAST_TIMEOUT)
        async with connect(replace(target, timeout=timeout, warn=lambda _: None)) as stub:
            answer = await stub.Examine(pb.ExamineRequest(), timeout=_CALL_TIMEOUT)
    except NoAnswerError as error:
        if target.kubeconfig:
            return await _without_daemon(options, target, error)
        return Examination([failure("daemon", Fault.NO_DAEMON, str(error), "")])
    found = Examination(
        list(map(_finding, answer.local)),
        list(map(_finding, answer.peer_list)),
        {peer.name: list(map(_finding, peer.steps)) for peer in answer.peers},
        cluster=answer.cluster_name,
    )
    if not target.kubeconfig:
        return found
    if options.describes_installation:
        return replace(found, local=(await examine_local(options, target.context))[0])
    if of_cilium := await _check_cilium(options, target, answer):
        others = [each for each in found.local if not each.subject.startswith("cilium-")]
        return replace(found, local=others + of_cilium)
    return found


def _finding(step: pb.Step) -> Finding:
    severity = {int(each): each for each in Severity}.get(step.level, Severity.WARNING)
    return Finding(step.topic, severity, step.reason, step.detail, step.fix, step.cluster)


async def _check_cilium(
    options: DoctorOptions, target: Target, daemon: pb.ExamineResponse
) -> list[Finding]:
    """The checks of Cilium with the user's rights. Empty if they cannot tell either."""
    settings = replace(
        settings_from(options, DoctorSettings),
        cluster_name=daemon.cluster_name,
        clustermesh_enable_mcs_api=daemon.mcs,
        clusterset_service_cidr=daemon.clusterset_service_cidr,
    )
    with suppress(ApiError):
        async with client_for(options, target.context)[0] as client:
            findings, _ = await check_cilium(client, settings)
            if all(each.reason != Fault.CILIUM_UNKNOWN for each in findings):
                return findings
    return []


async def _without_daemon(
    options: DoctorCommand, target: Target, error: NoAnswerError
) -> Examination:
    """Checks what the apiserver shows, and adds a finding that says what is left unchecked."""
    # Each look-up below would wait for a hung apiserver, and delay the other clusters' rows.
    if target.context and not options.describes_installation:
        client, warnings = client_for(options, target.context)
        settings = settings_from(options, DoctorSettings)
        reached, _ = await check_local(client, (), settings, cilium=False)
        if not passed(reached):
            return Examination([*reached, *warnings])
    deployed = await _deployed(options, target)
    if error.reason is Silence.NOT_INSTALLED and target.optional and not deployed:
        raise error
    if deployed and not options.describes_installation:
        options = _as_deployed(options, deployed)
    found = await examine_here(options, target.context)
    # This machine's lack of a config directory says nothing about the daemon's.
    peer_list = [
        each
        for each in found.peer_list
        if (each.subject, each.reason) != ("directory", Fault.NO_PEERS)
    ]
    if any(each.subject == "apiserver" and each.is_problem for each in found.local):
        return replace(found, peer_list=[])
    unasked = _unasked(options, error, is_deployed=bool(deployed))
    return replace(found, local=[unasked, *found.local], peer_list=peer_list)


def _unasked(options: DoctorOptions, error: NoAnswerError, *, is_deployed: bool) -> Finding:
    unchecked = "Not checked: the daemon's peer files, and its network path to the peers"
    if not options.service_account:
        unchecked += ", and its settings and permissions (those below are yours)"
    never_led = error.reason is Silence.NOT_INSTALLED and is_deployed and not options.dry_run
    if error.reason is Silence.DOWN or never_led:
        why = f"no Pod of the Deployment {NAME} has taken the Lease" if never_led else str(error)
        return failure("daemon", Fault.NO_DAEMON, f"{why.rstrip('.')}. {unchecked}", _FIND_PODS)
    why, fix = str(error), "run doctor in the daemon's Pod"
    if error.reason is Silence.NOT_INSTALLED and not is_deployed:
        why, fix = "no daemon was found", "to check peer files first, pass --clustermesh-config"
    elif error.reason is Silence.EXPORTER_ONLY:
        why, fix = "this cluster has only an exporter", "run doctor in the exporter's Pod"
    elif error.reason is Silence.OLDER_RELEASE:
        why = "the daemon is of an older release, which cannot be asked to check"
    return warning("daemon", Fault.NOT_CHECKED, f"{why.rstrip('.')}. {unchecked}", fix)


async def _deployed(options: DoctorOptions, target: Target) -> Deployed | None:
    """The daemon's Deployment, if the user may find it and ask about its account's permissions."""
    with suppress(ApiError):
        async with client_for(options, target.context)[0] as client:
            if not await denied(client, [_REVIEW_OTHERS]):
                return await find_deployment(client)
    return None


def _as_deployed(options: DoctorCommand, deployed: Deployed) -> DoctorCommand:
    """The options, with the Deployment's account, its cluster's name and its switches."""
    values = {
        each.name: deployed.variables.get(f"{VARIABLE_PREFIX}_{each.name.upper()}")
        for each in fields(DoctorOptions)
    }
    switches: dict[str, Any] = {
        name: value == "true"
        for name, value in values.items()
        if value and isinstance(getattr(options, name), bool)
    }
    return replace(
        options,
        **switches,
        cluster_name=values["cluster_name"],
        service_account=f"{deployed.namespace}/{deployed.account}",
        lease_namespace=options.lease_namespace or deployed.namespace,
    )
