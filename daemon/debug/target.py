"""Says which daemon to ask. It imports no gRPC, so that parsing the flags stays quick."""

from collections.abc import Callable
from dataclasses import dataclass

from clustermesh.peers.tls import Credentials


@dataclass(frozen=True, kw_only=True)
class Target:
    """A daemon to ask: the one at `address`, or with a `kubeconfig` the leader in its cluster."""

    address: str  # with a `kubeconfig`, only its port counts, for a Pod that names none
    kubeconfig: str | None = None
    context: str | None = None
    lease_name: str = ""
    lease_namespace: str | None = None
    tls: Credentials | None = None
    server_name: str | None = None
    timeout: float | None = None  # for finding the leader, and for each call
    optional: bool = False  # nobody named this context, so it need not have a daemon
    warn: Callable[[str], None] = lambda _: None  # is told of faults in the kubeconfig

    @property
    def name(self) -> str:
        return self.context or ("current context" if self.kubeconfig else self.address)
