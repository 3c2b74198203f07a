"""The flags of the commands that ask a running daemon."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any

import typer

from clustermesh.formats.validate import is_dns_label
from daemon.cli.options import flags
from daemon.cli.options.debug import TlsFlags
from daemon.cli.output import OutputFlag

_LEADER_CALL_TIMEOUT = 10.0


class Kind(StrEnum):
    SERVICE = "service"
    IMPORT = "import"


def _parse_service(text: str) -> str:
    if text.count("/") > 1 or not all(map(is_dns_label, text.split("/"))):
        raise typer.BadParameter(f"{text!r} is not a namespace and a Service, such as shop/db")
    return text


def _service(help_text: str) -> Any:
    return typer.Argument(help=help_text, parser=_parse_service, metavar="[NAMESPACE/]NAME")


def _namespace(help_text: str) -> Any:
    return typer.Option(
        "--namespace", "-n", help=help_text, parser=flags.parse_dns_label, metavar="NAME"
    )


def _locate(service: str | None, namespace: str | None) -> tuple[str, str]:
    """Parses `shop/db`, or `-n shop db`, into a namespace and a name. Either may be empty."""
    own, _, name = (service or "").rpartition("/")
    if name and not (own or namespace):
        flags.fail(f"{name} needs its namespace, such as shop/{name}; or add -n NAMESPACE")
    if own and namespace not in (None, own):
        flags.fail(f"{service} is not in --namespace {namespace}")
    return own or namespace or "", name


_Cluster = Annotated[
    str | None,
    typer.Option(
        help="Only this peer, or this cluster's own part of its imports.",
        parser=flags.parse_cluster_name,
        metavar="NAME",
    ),
]


@dataclass(frozen=True, kw_only=True)
class _Connection:
    debug_address: Annotated[str, flags.address("The daemon's debug API.")] = (
        flags.DEFAULT_DEBUG_ADDRESS
    )
    timeout: Annotated[
        float, flags.duration("How long to wait for the daemon; 0s is for ever.")
    ] = flags.written("1m")


@dataclass(frozen=True, kw_only=True)
class _Leader:
    command_line: typer.Context
    kubeconfig: Annotated[
        str | None,
        typer.Option(
            help="Ask the leader in this kubeconfig's cluster, through its apiserver. This flag "
            "or --context must be on the command line: a variable alone does not ask the leader.",
            metavar="FILE",
        ),
    ] = None
    context: Annotated[
        list[str] | None,
        typer.Option(
            help="Ask the leader in this context's cluster. `status` takes several.",
            metavar="NAME",
        ),
    ] = None
    lease_name: Annotated[
        str, typer.Option(help="The leader's Lease.", parser=flags.parse_dns_label, metavar="NAME")
    ] = flags.LeaseFlags.lease_name
    lease_namespace: Annotated[
        str | None,
        typer.Option(
            help="That Lease's namespace. Default: search all namespaces.",
            parser=flags.parse_dns_label,
            metavar="NAME",
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.asks_leader and self._typed("debug_address"):
            flags.fail(
                "--debug-address names a daemon to dial, and --kubeconfig or --context a cluster "
                "whose leader to ask: give one or the other"
            )
        if not self.asks_leader and (self._typed("lease_name") or self._typed("lease_namespace")):
            flags.fail("--lease-name and --lease-namespace need --kubeconfig or --context")
        if "" in self.contexts or (self._typed("kubeconfig") and not self.kubeconfig):
            flags.fail("--kubeconfig and --context cannot be empty")

    @property
    def asks_leader(self) -> bool:
        """Whether --kubeconfig or --context is on the command line.

        Their variables do not count: on a daemon's host they are set for `run`, and a command there
        should ask that daemon.
        """
        return self._typed("kubeconfig") or self._typed("context")

    @property
    def contexts(self) -> list[str]:
        return list(dict.fromkeys(self.context or ())) if self.asks_leader else []

    def _typed(self, name: str) -> bool:
        source = self.command_line.get_parameter_source(name)
        return source is not None and source.name == "COMMANDLINE"


@dataclass(frozen=True, kw_only=True)
class ClientFlags(TlsFlags, _Connection, _Leader, OutputFlag):
    debug_tls_server_name: Annotated[
        str | None,
        typer.Option(help="The name in the daemon's certificate, if not HOST.", metavar="NAME"),
    ] = None

    @property
    def call_timeout(self) -> float | None:
        return self.timeout or None


@dataclass(frozen=True, kw_only=True)
class _Filter:
    service: Annotated[str | None, _service("Only this Service or import.")] = None
    namespace: Annotated[str | None, _namespace("Only this namespace.")] = None
    cluster: _Cluster = None
    kind: Annotated[
        Kind | None,
        typer.Option(
            help="Only Services or only imports, which can share a name.", case_sensitive=False
        ),
    ] = None

    def selected(self) -> dict[str, Any]:
        """The fields of the request."""
        namespace, name = _locate(self.service, self.namespace)
        kind = f"KIND_{self.kind.name if self.kind else 'UNSPECIFIED'}"
        return {"cluster": self.cluster or "", "namespace": namespace, "name": name, "kind": kind}


@dataclass(frozen=True, kw_only=True)
class FilterOptions(ClientFlags, _Filter):
    pass


@dataclass(frozen=True, kw_only=True)
class _Wait:
    wait: Annotated[
        bool,
        typer.Option("--wait", help="Wait, up to --timeout, for ready peers and no queued write."),
    ] = False


@dataclass(frozen=True, kw_only=True)
class StatusOptions(ClientFlags, _Wait):
    @property
    def call_timeout(self) -> float | None:
        """The deadline of one call.

        It is short with `--wait`, since a leader that hangs loses the Lease and we must look for
        the next one.
        """
        if self.wait and self.asks_leader:
            return min(self.timeout or _LEADER_CALL_TIMEOUT, _LEADER_CALL_TIMEOUT)
        return super().call_timeout


@dataclass(frozen=True, kw_only=True)
class _Rejected:
    rejected: Annotated[
        bool,
        typer.Option("--rejected", help="List the rejected records instead, with the reasons."),
    ] = False


@dataclass(frozen=True, kw_only=True)
class ServicesOptions(FilterOptions, _Rejected, _Filter):
    pass


@dataclass(frozen=True, kw_only=True)
class _Target(_Filter):
    service: Annotated[str, _service("The Service or import, such as shop/db.")] = field()
    namespace: Annotated[str | None, _namespace("The Service's namespace.")] = None


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(ClientFlags, _Target):
    pass
