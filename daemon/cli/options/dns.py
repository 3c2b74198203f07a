"""The flags of `dns`."""

from dataclasses import dataclass
from typing import Annotated

from daemon.cli.options import flags


@dataclass(frozen=True, kw_only=True)
class _DnsFlags:
    listen: Annotated[str, flags.address("Where to answer, over UDP and TCP.")] = "127.0.0.1:1053"
    http_address: Annotated[
        str, flags.listen_address("Where /healthz, /readyz and /metrics listen.")
    ] = ""
    probe_address: flags.ProbeAddress = ""


@dataclass(frozen=True, kw_only=True)
class DnsOptions(flags.LogFlags, flags.KubeFlags, _DnsFlags):
    pass
