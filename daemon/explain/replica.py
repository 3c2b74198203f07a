"""Whether this replica can see both sides, and whether it writes."""

from collections.abc import Iterator
from typing import Any

from daemon.core import Core
from daemon.explain.fixes import DOCTOR
from daemon.explain.steps import Level, Step, passed
from daemon.sync.decision import Reason
from kube.errors import ApiError
from kube.informer import Informer


def replica_steps(core: Core) -> list[Step]:
    return [*blind_spots(core), *_config_warnings(core), *_role(core)]


def blind_spots(core: Core) -> Iterator[Step]:
    """What keeps this replica from knowing the local cluster, or which peers there are."""
    failing = [each for each in core.local.informers if is_failing(each)]
    if failing and (error := failing[0].error):
        kinds = ", ".join(each.resource.plural for each in failing)
        yield apiserver_failure(f"cannot watch {kinds}", error)
    elif not core.parts.ready:
        fix = "Wait for the apiserver's answer:\n  clustermesh-sync status --wait"
        yield Step("apiserver", Level.ERROR, "Starting", "still listing the local cluster", fix)
    if not core.mesh.views:
        yield no_peers(core)


def is_failing(informer: Informer[Any]) -> bool:
    """410 only asks for a new listing."""
    return informer.error is not None and informer.error.code != 410


def apiserver_failure(what: str, error: ApiError) -> Step:
    if error.code == 403:
        fix = "Give the daemon's account its ClusterRole. This lists what is missing:"
    else:
        fix = "Check the kubeconfig, its credentials and the way to the apiserver:"
    return Step("apiserver", Level.ERROR, "CannotWatch", f"{what}: {error}", fix + DOCTOR)


def no_peers(core: Core) -> Step:
    return Step(
        "peers",
        Level.ERROR,
        Reason.NO_PEERS,
        f"no usable peer in {core.mesh.directory.path}, so existing slices stay as they are",
        "Mount Cilium's cilium-clustermesh Secret there, or set --clustermesh-config. If the last "
        "peer has left for good, remove its slices with `clustermesh-sync cleanup`.",
    )


def _config_warnings(core: Core) -> Iterator[Step]:
    scan = core.mesh.scan
    for warning in scan.warnings if scan.peers else ():
        yield Step("peers", Level.NOTE, "FileIgnored", warning)
    for name, config in scan.peers.items():
        view = core.mesh.views.get(name)
        if isinstance(config, str) and view and view.problem is None:
            detail = f"{config}; the last good file of {name} stays in use until a restart"
            yield Step("peers", Level.NOTE, "FileIgnored", detail)


def _role(core: Core) -> Iterator[Step]:
    elector = core.parts.elector
    if core.options.dry_run:
        yield Step("role", Level.NOTE, "DryRun", "this is a dry run, which writes nothing")
    elif elector and elector.error:
        level = Level.WARNING if elector.leading() else Level.ERROR
        detail = f"cannot use the Lease, without which no replica writes: {elector.error}"
        fix = "Check that --lease-namespace exists, and that the daemon may use Leases there:"
        yield Step("role", level, "LeaseUnavailable", detail, fix + DOCTOR)
    elif elector and not elector.leading():
        leader = elector.holder if elector.holder not in ("", elector.identity) else "not known yet"
        detail = f"this replica is a standby; only the leader ({leader}) writes and sees errors"
        yield Step("role", Level.NOTE, "Standby", detail)
    else:
        yield passed("role", "this replica is the leader")
