"""Findings about this replica: whether it can read the cluster and peer list, and may write."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from clustermesh.read.mesh import Mesh
from daemon.imports.health import ClusterHealth
from daemon.imports.reasons.source import no_peers
from daemon.runtime.caches import Caches
from daemon.runtime.findings import RUN_DOCTOR, Finding, failure, note, ok, warning
from daemon.runtime.supervisor import Supervisor
from kube.errors import ApiError
from kube.types import NAMESPACES

_PROBE_TIMEOUT = 3


@dataclass(frozen=True)
class Replica:
    """This process's role and health, as `status`, `explain` and `diff` report them."""

    cluster_name: str
    dry_run: bool
    supervisor: Supervisor
    caches: Caches
    mesh: Mesh
    health: ClusterHealth

    @property
    def ready(self) -> bool:
        """Whether the local cluster has been listed."""
        return self.supervisor.ready

    @property
    def leading(self) -> bool:
        return self.supervisor.leading()

    @property
    def identities(self) -> tuple[str, str]:
        """This replica's identity and the leader's. Both are empty without leader election."""
        elector = self.supervisor.elector
        return (elector.identity, elector.holder) if elector else ("", "")

    def findings(self) -> list[Finding]:
        return [*self.read_problems(), *self._ignored_files(), self._role()]

    def read_problems(self) -> Iterator[Finding]:
        """What keeps this replica from reading the local cluster or the list of peers."""
        failing = self.caches.failing()
        if failing and (error := failing[0].error):
            kinds = ", ".join(each.resource.plural for each in failing)
            yield _apiserver_failure(f"cannot watch {kinds}", error)
        elif not self.supervisor.ready:
            fix = "Wait for the apiserver's answer:\n  clustermesh-sync status --wait"
            yield failure("apiserver", "Starting", "still listing the local cluster", fix)
        if not self.mesh.views and self.mesh.peer_list.members is None:
            yield no_peers(self.mesh.source.location)

    async def probe(self) -> list[Finding]:
        """Returns the known `read_problems`, or else tests the apiserver with one request.

        A watch can take a while to notice that the apiserver is gone.
        """
        if known := list(self.read_problems()):
            return known
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT):
                await self.caches.client.get(NAMESPACES, "", "default")
        except TimeoutError:
            return [_apiserver_failure("cannot read", ApiError("no answer in time"))]
        except ApiError as error:
            return [_apiserver_failure("cannot read", error)]
        return []

    def _ignored_files(self) -> Iterator[Finding]:
        scan = self.mesh.peer_list
        for message in scan.warnings if scan.peers else ():
            yield note("peers", "FileIgnored", message)
        for name, config in scan.peers.items():
            view = self.mesh.views.get(name)
            if isinstance(config, str) and view and view.problem is None:
                message = f"{config}; the last good file of {name} stays in use until a restart"
                yield note("peers", "FileIgnored", message)

    def _role(self) -> Finding:
        elector = self.supervisor.elector
        if self.dry_run:
            return note("role", "DryRun", "this is a dry run, which writes nothing")
        if elector and elector.error:
            message = f"cannot use the Lease, without which no replica writes: {elector.error}"
            fix = "Check that --lease-namespace exists, and that the daemon may use Leases there:"
            report = warning if elector.leading() else failure
            return report("role", "LeaseUnavailable", message, fix + RUN_DOCTOR)
        if elector and not elector.leading():
            who = (
                elector.holder if elector.holder not in ("", elector.identity) else "not known yet"
            )
            message = f"this replica is a standby; only the leader ({who}) writes and sees errors"
            return note("role", "Standby", message)
        return ok("role", "this replica is the leader")


def _apiserver_failure(what: str, error: ApiError) -> Finding:
    if error.code == 403:
        fix = "Give the daemon's account its ClusterRole. This lists what is missing:"
    else:
        fix = "Check the kubeconfig, its credentials and the way to the apiserver:"
    return failure("apiserver", "CannotWatch", f"{what}: {error}", fix + RUN_DOCTOR)
