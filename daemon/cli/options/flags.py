"""Parsers and flags that several commands share.

A command's flags are the fields of one dataclass, which `add_command` turns into typer options.
"""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, NoReturn, TypeVar, get_args, get_type_hints

import typer
from typer.core import TyperCommand, TyperOption

from clustermesh.formats.validate import CLUSTER_NAME_RULE, is_cluster_name, is_dns_label
from daemon.runtime.durations import seconds_in
from daemon.runtime.serving.address import split_address

S = TypeVar("S")

VARIABLE_PREFIX = "CLUSTERMESH_SYNC"
DEFAULT_DEBUG_ADDRESS = "127.0.0.1:9890"
DEFAULT_CONFIG_DIRECTORY = "/var/lib/cilium/clustermesh"

_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?(?:e\+?\d\d?)?) *(?:([kmgt])(i?))?b?")
_SMALLEST_SIZE = 1 << 16
_SHORTEST_LIFETIME = 5


class _Command(TyperCommand):
    """A typer command that also accepts --flag=true and --flag=false, as Cilium's commands do."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for param in self.params:
            if isinstance(param, TyperOption):
                param.show_envvar = False  # the epilog gives the rule once

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Rewrites --flag=true and --flag=false to --flag and --no-flag, and then parses."""
        spellings: dict[str, list[str]] = {}
        for param in self.params:
            if isinstance(param, TyperOption) and param.is_flag:
                spellings[f"{param.opts[0]}=true"] = param.opts[:1]
                spellings[f"{param.opts[0]}=false"] = param.secondary_opts[:1]
                # A switch without a --no- form is turned off by dropping it and ignoring its
                # variable.
                param.allow_from_autoenv = f"{param.opts[0]}=false" not in args
        return super().parse_args(ctx, [new for arg in args for new in spellings.get(arg, [arg])])


def add_command(app: typer.Typer, command: Callable[[Any], None]) -> None:
    """Adds `command(options)`, with a flag for each field of the options' class."""
    options = get_type_hints(command)["options"]

    def call(**values: Any) -> None:
        command(options(**values))

    call.__signature__ = inspect.signature(options)  # type: ignore[attr-defined]
    call.__annotations__ = get_type_hints(options, include_extras=True)
    app.command(
        command.__name__,
        cls=_Command,
        help=inspect.getdoc(command),
        epilog="Each flag can be set in the environment too: --some-flag is "
        "CLUSTERMESH_SYNC_SOME_FLAG.",
        context_settings={"auto_envvar_prefix": VARIABLE_PREFIX},
    )(call)


def with_defaults(options: type[S], **given: object) -> S:
    """A command's options as if only `given` had been typed. The environment is not read."""
    hints = get_type_hints(options, include_extras=True)
    defaults = {}
    for name, parameter in inspect.signature(options).parameters.items():
        _, flag = get_args(hints[name])
        if flag.parser and isinstance(parameter.default, str):
            defaults[name] = flag.parser(parameter.default)
    return options(**defaults | given)


def fail(message: str, status: int = 2) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(status)


def users_kubeconfig(given: str | None) -> str:
    """The kubeconfig that kubectl would read: `given`, else KUBECONFIG, else ~/.kube/config."""
    return given or os.environ.get("KUBECONFIG") or "~/.kube/config"


def all_contexts(kubeconfig: str | None) -> list[str]:
    """The contexts of the user's kubeconfig. Ends the command if it has none."""
    from kube.credentials.profile import context_names
    from kube.errors import CredentialsError

    path = users_kubeconfig(kubeconfig)
    try:
        return context_names(path) or fail(f"kubeconfig {path} has no context")
    except CredentialsError as error:
        fail(str(error))


def parse_duration(text: str) -> float:
    """Parses a Go duration such as 1m30s into seconds."""
    try:
        return seconds_in(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def duration(help_text: str, *names: str) -> Any:
    """A flag whose value is in seconds. Give its default with `written("10s")`."""
    return typer.Option(*names, help=help_text, parser=parse_duration, metavar="DURATION")


def parse_lifetime(text: str) -> float:
    if (seconds := parse_duration(text)) < _SHORTEST_LIFETIME:
        raise typer.BadParameter(f"{text!r} is too short for a certificate: give 5s or more")
    return seconds


def lifetime(help_text: str) -> Any:
    """A flag for the seconds that a certificate is valid."""
    return typer.Option(help=help_text, parser=parse_lifetime, metavar="DURATION")


def parse_size(text: str) -> int:
    """Parses a Kubernetes quantity such as 160Mi into bytes. Case and a final B are ignored."""
    if not (match := _SIZE.fullmatch(text.strip().lower())):
        raise typer.BadParameter(f"{text!r} is not a size: write it like 160Mi, 1Gi or 200M")
    number, prefix, binary = match.groups()
    unit = (1024 if binary else 1000) ** ("kmgt".index(prefix) + 1) if prefix else 1
    if (size := int(float(number) * unit)) < _SMALLEST_SIZE:
        raise typer.BadParameter(f"{text!r} is less than 64Ki: give it a unit, as in 160Mi")
    return size


def size(help_text: str) -> Any:
    """A flag whose value is in bytes. Give its default with `written("1Mi")`."""
    return typer.Option(help=help_text, parser=parse_size, metavar="SIZE")


def written(default: str) -> Any:
    """Marks a default as text, such as "10s", that the flag's parser will convert.

    It returns Any, so that the type checker accepts the text as the default of a numeric field.
    """
    return default


def parse_address(text: str) -> str:
    try:
        return str(split_address(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def address(help_text: str) -> Any:
    return typer.Option(help=help_text, parser=parse_address, metavar="HOST:PORT")


def listen_address(help_text: str) -> Any:
    return typer.Option(
        help=f"{help_text} Empty turns it off.",
        parser=lambda text: text and parse_address(text),
        metavar="HOST:PORT",
    )


def parse_cluster_name(text: str) -> str:
    if not is_cluster_name(text):
        raise typer.BadParameter(f"{text!r} is not a cluster name: use {CLUSTER_NAME_RULE}")
    return text


def parse_dns_label(text: str) -> str:
    if not is_dns_label(text):
        raise typer.BadParameter(f"{text!r} must be 1 to 63 lower-case letters, digits and dashes")
    return text


def parse_service_cidrs(text: str) -> str:
    names = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    for name in names:
        if not all(map(is_dns_label, name.split("."))):
            raise typer.BadParameter(
                f"{name!r} is not a name: create a ServiceCIDR with the range, and give its name"
            )
    return ",".join(names)


ClustersetServiceCidr = Annotated[
    str,
    typer.Option(
        help="The ServiceCIDR that gives each ServiceImport the same address in every cluster. "
        "List several with commas: each is used when the one before is full.",
        parser=parse_service_cidrs,
        metavar="NAME",
    ),
]
ProbeAddress = Annotated[
    str, listen_address("Where to answer the peers' probes, which come to port 9892.")
]
ClusterName = Annotated[
    str,
    typer.Option(
        help="This cluster's name in the mesh: Cilium's cluster.name.",
        parser=parse_cluster_name,
        metavar="NAME",
    ),
]
CiliumNamespace = Annotated[
    str | None,
    typer.Option(
        help="The namespace of cilium-config. Default: kube-system, then any other.",
        parser=parse_dns_label,
        metavar="NAME",
    ),
]
DEFAULT_RESYNC_PERIOD = written("10m")
ResyncPeriod = Annotated[
    float, duration("How often to reconcile everything, changed or not; 0s is never.")
]
DEFAULT_CERTIFICATE_LIFETIME = written("24h")
CertificateLifetime = Annotated[
    float, lifetime("With --mesh, how long this process's certificate is valid. It renews itself.")
]
DefaultGlobalNamespace = Annotated[
    bool,
    typer.Option(help="Treat a Namespace without clustermesh.cilium.io/global as global."),
]


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


@dataclass(frozen=True, kw_only=True)
class LogFlags:
    log_level: Annotated[LogLevel, typer.Option(help="The lowest level to log.")] = LogLevel.INFO
    log_format: Annotated[LogFormat, typer.Option(help="The format of the logs, on stderr.")] = (
        LogFormat.TEXT
    )


Kubeconfig = Annotated[
    str | None,
    typer.Option(
        "--kubeconfig",
        "--k8s-kubeconfig-path",
        envvar=["CLUSTERMESH_SYNC_KUBECONFIG", "CLUSTERMESH_SYNC_K8S_KUBECONFIG_PATH"],
        help="The local cluster's kubeconfig. Default: KUBECONFIG, then the Pod's ServiceAccount.",
        metavar="FILE",
    ),
]


@dataclass(frozen=True, kw_only=True)
class KubeFlags:
    kubeconfig: Kubeconfig = None
    context: Annotated[
        str | None, typer.Option(help="The kubeconfig context to use.", metavar="NAME")
    ] = None


@dataclass(frozen=True, kw_only=True)
class LeaseFlags:
    lease_name: Annotated[
        str,
        typer.Option(
            help="The name of the leader election Lease.", parser=parse_dns_label, metavar="NAME"
        ),
    ] = "clustermesh-sync"
    lease_namespace: Annotated[
        str | None,
        typer.Option(
            help="The Lease's namespace. Default: the Pod's, or the kubeconfig context's.",
            parser=parse_dns_label,
            metavar="NAME",
        ),
    ] = None
