"""The flags of `join` and `leave`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, TypeVar

import typer

from daemon.cli.options import flags
from daemon.cli.options.mesh import DEFAULT_TIMEOUT, ChartNamespace, MeshFlags, Timeout
from daemon.runtime.findings import safe

V = TypeVar("V")
_Networks = tuple[IPv4Network | IPv6Network, ...]

_SERVICE_TYPES = ("LoadBalancer", "NodePort", "ClusterIP")
_IMAGE = re.compile(
    r"(?P<repository>(?:[\w.-]+(?::\d+)?/)?[a-z0-9][a-z0-9._/-]*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


def _image(text: str) -> str:
    if not _IMAGE.fullmatch(text := text.strip()):
        raise typer.BadParameter(
            f"{text!r} is not an image: write it like registry.example/name:1.0, in lower case"
        )
    return text


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.strip().lower():
                return choice
        raise typer.BadParameter(f"{text!r} is not {' or '.join(choices)}")

    return parse


def _name(text: str) -> str:
    if (name := flags.parse_cluster_name(text.strip().lower())) == "local":
        raise typer.BadParameter("the name 'local' is reserved")
    return name


def _id(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,3}", text.strip()) and 1 <= int(text) <= 255):
        raise typer.BadParameter(f"{text!r} is not an ID from 1 to 255")
    return int(text)


def _networks(text: str) -> _Networks:
    try:
        return tuple(ip_network(each) for each in text.replace(",", " ").split() or [text])
    except ValueError as error:
        raise typer.BadParameter(f"{error}: write a range like 10.2.0.0/16") from None


def _for_a_context(help_text: str, value: str) -> Any:
    return typer.Option(help=f"{help_text} Repeat it for others.", metavar=f"CONTEXT={value}")


@dataclass(frozen=True, kw_only=True)
class JoinOptions(MeshFlags):
    image: Annotated[
        str | None,
        typer.Option(
            help="The image of clustermesh-sync. Default: the release's, or else a member's.",
            parser=_image,
            metavar="REPOSITORY:TAG",
        ),
    ] = None
    etcd_image: Annotated[
        str | None,
        typer.Option(
            help="The image of each exporter's etcd. Default: Kubernetes' own.",
            parser=_image,
            metavar="REPOSITORY:TAG",
        ),
    ] = None
    service_type: Annotated[
        str | None,
        typer.Option(
            help="How peers reach each cluster: LoadBalancer, NodePort or ClusterIP. "
            "Default: the release's, or else an internal LoadBalancer.",
            parser=_one_of(*_SERVICE_TYPES),
            metavar="TYPE",
        ),
    ] = None
    name: Annotated[
        list[str] | None,
        _for_a_context(
            "A cluster's name. Default: its release's, Cilium's, or its context.", "NAME"
        ),
    ] = None
    id: Annotated[
        list[str] | None,
        _for_a_context("A cluster's ID. Default: its release's, Cilium's, or a free one.", "ID"),
    ] = None
    pod_cidr: Annotated[
        list[str] | None,
        _for_a_context(
            "A cluster's Pod ranges, with commas, if join finds the wrong ones.", "CIDR"
        ),
    ] = None
    clusterset_cidr: Annotated[
        str | None,
        typer.Option(
            help="The range of the ServiceCIDR clusterset, or none. "
            "Default: the members', or else a free one.",
            metavar="CIDR",
        ),
    ] = None
    namespace: ChartNamespace = None
    timeout: Timeout = DEFAULT_TIMEOUT
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            help="With --dry-run: print the chart's values and the Peers, for Git.",
            parser=_one_of("yaml"),
            metavar="yaml",
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output and not self.dry_run:
            flags.fail("-o yaml only prints what to apply: add --dry-run")
        _ = self.names, self.ids, self.pod_cidrs, self.clusterset  # fail before any connection

    @property
    def names(self) -> dict[str, str]:
        return self._by_context("--name", self.name, _name)

    @property
    def ids(self) -> dict[str, int]:
        return self._by_context("--id", self.id, _id)

    @property
    def pod_cidrs(self) -> dict[str, _Networks]:
        return self._by_context("--pod-cidr", self.pod_cidr, _networks)

    @property
    def clusterset(self) -> _Networks | None:
        if self.clusterset_cidr is None:
            return None
        if self.clusterset_cidr.strip().lower() == "none":
            return ()
        found = _parsed("--clusterset-cidr", self.clusterset_cidr, _networks)
        if len({each.version for each in found}) < len(found):
            flags.fail("--clusterset-cidr takes one range for each IP family")
        return found

    @property
    def image_values(self) -> dict[str, str]:
        """The image as the chart takes it. An empty tag or digest replaces the release's."""
        found = _IMAGE.fullmatch(self.image or "")
        return found.groupdict("") if found else {}

    def _by_context(
        self, flag: str, given: list[str] | None, parse: Callable[[str], V]
    ) -> dict[str, V]:
        found: dict[str, V] = {}
        for entry in given or ():
            context, equals, text = entry.rpartition("=")
            context = context.strip() if equals or len(self.contexts) > 1 else self.contexts[0]
            if context not in self.contexts:
                example = f"{self.contexts[0]}={text}"
                flags.fail(safe(f"{flag} {entry} must start with a given context, as in {example}"))
            if found.setdefault(context, value := _parsed(flag, text, parse)) != value:
                flags.fail(safe(f"{flag} is given twice for {context}"))
        return found


def _parsed(flag: str, text: str, parse: Callable[[str], V]) -> V:
    try:
        return parse(text)
    except typer.BadParameter as error:
        flags.fail(safe(f"{flag}: {error.message}"))


@dataclass(frozen=True, kw_only=True)
class LeaveOptions(MeshFlags):
    name: Annotated[
        str,
        typer.Argument(
            help="The cluster to remove, as `kubectl get peers` names it.",
            parser=_name,
            metavar="NAME",
        ),
    ]
    namespace: ChartNamespace = None
