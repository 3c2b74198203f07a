"""The flags of the commands that ask a running daemon."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any

import typer

from clustermesh.formats.validate import is_dns_label
from daemon.cli.options import flags
from daemon.cli.options.debug import TlsFlags
from daemon.cli.output import OutputFlag, print_aside
from daemon.debug.target import Target

_SHORT_TIMEOUT = 10.0


class Kind(StrEnum):
    SERVICE = "service"
    IMPORT = "import"


def _parse_service(text: str) -> str:
    if text.count("/") > 1 or not all(map(is_dns_label, text.split("/"))):
        raise typer.BadParameter(f"{text!r} is not a namespace and a Service, such as shop/db")
    return text


def parse_addresses(text: str) -> str:
    return ",".join(dict.fromkeys(flags.parse_address(each.strip()) for each in text.split(",")))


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
    debug_address: Annotated[
        str,
        typer.Option(
            help="The daemon's debug API. Where a command takes several clusters, a "
            "comma-separated list.",
            parser=parse_addresses,
            metavar="HOST:PORT",
        ),
    ] = flags.DEFAULT_DEBUG_ADDRESS
    timeout: Annotated[
        float,
        flags.duration(
            "How long to wait for the daemon; 0s is for ever. For each of several, and for "
            "`top`, the default is 10s."
        ),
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
            help="Ask the leader in this context's cluster. `status`, `services`, `explain` and "
            "`top` take several.",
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

    @property
    def asks_several(self) -> bool:
        return len(self.contexts) > 1 or (not self.asks_leader and "," in self.debug_address)

    def target(self) -> Target:
        """The one daemon to ask. Ends the command if the flags name several."""
        if self.asks_several:
            flags.fail("this asks one cluster: give one --context, or one --debug-address")
        return self.targets()[0]

    def targets(self) -> list[Target]:
        """The daemons to ask, in the order given."""
        if self.asks_leader:
            return [self._leader_of(each) for each in self.contexts] or [self._leader_of(None)]
        return [self._daemon_at(address) for address in self.debug_address.split(",")]

    def _daemon_at(self, address: str) -> Target:
        name = self.debug_tls_server_name
        return Target(
            address=address, tls=self.debug_tls, server_name=name, timeout=self.call_timeout
        )

    def _leader_of(self, context: str | None) -> Target:
        return replace(
            self._daemon_at(flags.DEFAULT_DEBUG_ADDRESS),
            kubeconfig=flags.users_kubeconfig(self.kubeconfig),
            context=context,
            lease_name=self.lease_name,
            lease_namespace=self.lease_namespace,
            warn=lambda text: print_aside(f"Warning: {text}"),
        )


@dataclass(frozen=True, kw_only=True)
class _AllContexts:
    all_contexts: Annotated[
        bool,
        typer.Option(
            "--all-contexts",
            help="Ask the leader in each of the kubeconfig's contexts that has the daemon.",
        ),
    ] = False


@dataclass(frozen=True, kw_only=True)
class FleetFlags(ClientFlags, _AllContexts):
    """The flags of a command that can ask several clusters at once."""

    def __post_init__(self) -> None:
        if self._typed("all_contexts") and (self._typed("context") or self._typed("debug_address")):
            flags.fail("--all-contexts cannot go with --context or --debug-address: give only one")
        super().__post_init__()

    @property
    def asks_leader(self) -> bool:
        return self._asks_all or super().asks_leader

    @property
    def asks_several(self) -> bool:
        return self._asks_all or super().asks_several

    @property
    def call_timeout(self) -> float | None:
        """It is short by default for several, since the output waits for the last of them."""
        is_short = self.asks_several and self._has_default_timeout
        return _SHORT_TIMEOUT if is_short else super().call_timeout

    @property
    def _has_default_timeout(self) -> bool:
        source = self.command_line.get_parameter_source("timeout")
        return source is None or source.name == "DEFAULT"

    def targets(self) -> list[Target]:
        if not self._asks_all:
            return super().targets()
        return [
            replace(self._leader_of(context), optional=True)
            for context in flags.all_contexts(self.kubeconfig)
        ]

    @property
    def _asks_all(self) -> bool:
        """A flag that names a cluster wins over the variable of --all-contexts."""
        return self.all_contexts and not (self._typed("context") or self._typed("debug_address"))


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
class StatusOptions(FleetFlags, _Wait):
    @property
    def call_timeout(self) -> float | None:
        """The deadline of one call.

        It is short with `--wait`, since a leader that hangs loses the Lease and we must look for
        the next one.
        """
        if self.wait and self.asks_leader:
            return min(self.timeout or _SHORT_TIMEOUT, _SHORT_TIMEOUT)
        return super().call_timeout


@dataclass(frozen=True, kw_only=True)
class _Once:
    once: Annotated[bool, typer.Option("--once", help="Print one frame, and exit.")] = False


@dataclass(frozen=True, kw_only=True)
class TopOptions(FleetFlags, _Once):
    @property
    def call_timeout(self) -> float | None:
        """It is short by default for one cluster too, so that a leader that hangs is left."""
        return _SHORT_TIMEOUT if self._has_default_timeout else super().call_timeout


@dataclass(frozen=True, kw_only=True)
class _Listing:
    problems: Annotated[
        bool,
        typer.Option(
            "--problems",
            help="List only the services that have no endpoint, are down to their last cluster, "
            "are failed over or are in conflict.",
        ),
    ] = False
    rejected: Annotated[
        bool,
        typer.Option("--rejected", help="List the rejected records instead, with the reasons."),
    ] = False


@dataclass(frozen=True, kw_only=True)
class ServicesOptions(FleetFlags, _Listing, _Filter):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rejected and self.problems:
            flags.fail("--rejected and --problems are different lists: give only one")
        if self.rejected and self.asks_several:
            flags.fail("--rejected lists one cluster's records: give one --context")


@dataclass(frozen=True, kw_only=True)
class _Target(_Filter):
    service: Annotated[str, _service("The Service or import, such as shop/db.")] = field()
    namespace: Annotated[str | None, _namespace("The Service's namespace.")] = None


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(FleetFlags, _Target):
    pass
