"""The flags of the commands that ask a running daemon."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from clustermesh.validate import is_dns_label
from daemon.cli import flags
from daemon.cli.debug_flags import TlsFlags
from daemon.cli.output import OutputFlag


def _parse_service(text: str) -> str:
    namespace, _, name = text.partition("/")
    if not (is_dns_label(namespace) and is_dns_label(name)):
        raise typer.BadParameter(f"{text!r} is not a namespace and a Service, such as shop/db")
    return text


def _service(help_text: str) -> Any:
    return typer.Argument(help=help_text, parser=_parse_service, metavar="NAMESPACE/NAME")


_Cluster = Annotated[
    str | None,
    typer.Option(help="Only this remote cluster.", parser=flags.parse_cluster_name, metavar="NAME"),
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
class ClientFlags(TlsFlags, _Connection, OutputFlag):
    debug_tls_server_name: Annotated[
        str | None,
        typer.Option(help="The name in the daemon's certificate, if not HOST.", metavar="NAME"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class _Filter:
    service: Annotated[str | None, _service("Only this Service.")] = None
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            help="Only this namespace.",
            parser=flags.parse_dns_label,
            metavar="NAME",
        ),
    ] = None
    cluster: _Cluster = None

    def selected(self) -> dict[str, str]:
        namespace, _, name = (self.service or self.namespace or "").partition("/")
        if self.namespace not in (None, namespace):
            flags.fail(f"{self.service} is not in --namespace {self.namespace}")
        return {"cluster": self.cluster or "", "namespace": namespace, "name": name}


@dataclass(frozen=True, kw_only=True)
class FilterOptions(ClientFlags, _Filter):
    pass


@dataclass(frozen=True, kw_only=True)
class _Wait:
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait, up to --timeout, until all is ready and written.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class StatusOptions(ClientFlags, _Wait):
    pass


@dataclass(frozen=True, kw_only=True)
class _Rejected:
    rejected: Annotated[
        bool, typer.Option("--rejected", help="List the refused records, and why, instead.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class ServicesOptions(FilterOptions, _Rejected, _Filter):
    pass


@dataclass(frozen=True, kw_only=True)
class _Target:
    service: Annotated[str, _service("The Service, such as shop/db.")]
    cluster: _Cluster = None


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(ClientFlags, _Target):
    pass
