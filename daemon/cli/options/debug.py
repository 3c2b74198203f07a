"""Where the debug API is, and how it is secured. The server and the commands share these flags."""

from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any

import typer

from clustermesh.peers.tls import Credentials, TlsError
from daemon.cli.options import flags
from daemon.runtime.serving.address import split_address

_TLS_FLAGS = "--debug-tls-cert, --debug-tls-key and --debug-tls-ca"


def _file(help_text: str) -> Any:
    return typer.Option(help=help_text, metavar="FILE", readable=False)


@dataclass(frozen=True, kw_only=True)
class TlsFlags:
    debug_tls_cert: Annotated[
        Path | None, _file("This end's PEM certificate for the debug API.")
    ] = None
    debug_tls_key: Annotated[Path | None, _file("That certificate's key.")] = None
    debug_tls_ca: Annotated[Path | None, _file("The CA of the other end's certificate.")] = None

    @property
    def debug_tls(self) -> Credentials | None:
        """The three TLS files, or None. Ends the command if only some of them are given."""
        if self.debug_tls_cert and self.debug_tls_key and self.debug_tls_ca:
            return Credentials(self.debug_tls_cert, self.debug_tls_key, self.debug_tls_ca)
        if self.debug_tls_cert or self.debug_tls_key or self.debug_tls_ca:
            flags.fail(f"mutual TLS needs all of {_TLS_FLAGS}")
        return None


@dataclass(frozen=True, kw_only=True)
class DebugServerFlags(TlsFlags):
    debug_address: Annotated[str, flags.listen_address("Where the gRPC debug API listens.")] = (
        flags.DEFAULT_DEBUG_ADDRESS
    )
    debug_insecure: Annotated[
        bool,
        typer.Option("--debug-insecure", help="Allow a non-loopback --debug-address without TLS."),
    ] = False

    def check_debug_flags(self) -> None:
        tls = self.debug_tls
        if not self.debug_address:
            return
        if tls and self.debug_insecure:
            flags.fail(f"--debug-insecure contradicts {_TLS_FLAGS}: give one or the other")
        if tls:
            try:
                tls.read()
            except TlsError as error:
                flags.fail(str(error))
        elif not (self.debug_insecure or _is_loopback(self.debug_address)):
            flags.fail(
                f"--debug-address {self.debug_address} is not loopback, and would show every "
                f"backend of the mesh to whoever reaches it: give {_TLS_FLAGS}, or --debug-insecure"
            )


def _is_loopback(address: str) -> bool:
    host = split_address(address).host
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
