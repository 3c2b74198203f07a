"""Consul's flags. The token and TLS come from Consul's own environment variables."""

import re
from dataclasses import dataclass
from typing import Annotated

import typer

from clustermesh.formats.validate import is_dns_label
from daemon.features.consul.namespaces import split_namespaces

_ADDRESS = re.compile(r"(https?://)?(\[[0-9A-Fa-f:.]+\]|[-\w.]+)(?::(\d{1,5}))?/?", re.ASCII)


def parse_address(text: str) -> str:
    if not text:
        return ""
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < int(match[3] or 1) < 65536:
        # The text is not repeated: a token or a password may have been put in it.
        raise typer.BadParameter(
            "write it like consul.example:8500 or https://consul.example:8501, with no path; "
            "a token goes in CONSUL_HTTP_TOKEN"
        )
    return text.removesuffix("/") + ("" if match[1] or match[3] else ":8500")


def _parse_namespaces(text: str) -> str:
    for name in split_namespaces(text) - {"*"}:
        if not is_dns_label(name):
            raise typer.BadParameter(f"{name!r} is not a namespace: write it like shop,blog or *")
    return text


@dataclass(frozen=True, kw_only=True)
class ConsulAddressFlag:
    consul_address: Annotated[
        str | None,
        typer.Option(
            help="The Consul agent that synced Services are published to. Default: Consul is off.",
            parser=parse_address,
            metavar="URL",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ConsulFlags(ConsulAddressFlag):
    consul_allow_namespaces: Annotated[
        str,
        typer.Option(
            help="The namespaces to publish to Consul, with commas between them.",
            parser=_parse_namespaces,
            metavar="NAMES",
        ),
    ] = "*"
    consul_deny_namespaces: Annotated[
        str,
        typer.Option(
            help="The namespaces not to publish to Consul, even if allowed.",
            parser=_parse_namespaces,
            metavar="NAMES",
        ),
    ] = "kube-system,kube-public"
