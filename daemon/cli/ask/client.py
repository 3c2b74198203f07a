"""Reaches the daemon, and turns a failed call into a message that names the fix."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from clustermesh.tls import TlsError
from daemon.cli.ask.flags import ClientFlags
from daemon.cli.flags import fail
from daemon.cli.output import print_aside
from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import DebugServiceStub
from daemon.runtime.address import Address, split_address
from daemon.runtime.findings import safe

# In the daemon's pod, the commands get its listening address from the environment.
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.min_reconnect_backoff_ms", 10_000),  # despite its name, the deadline for a handshake
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
)


@contextmanager
def connect(options: ClientFlags) -> Iterator[DebugServiceStub]:
    """A stub for the daemon's debug API. A call that fails ends the command with status 2."""
    host, port = split_address(options.debug_address)
    address = Address(_WILDCARDS.get(host, host), port)
    with _channel(f"dns:///{address}", options) as channel:
        try:
            yield DebugServiceStub(channel)
        except grpc.RpcError as error:
            fail(_describe(error, address, options))


def as_data(message: Message) -> dict[str, Any]:
    """Protobuf's JSON form, with zeros and empty lists kept so that scripts need no defaults."""
    return MessageToDict(message, always_print_fields_with_no_presence=True)


def mention_role(replica: pb.Replica) -> None:
    if replica.role == pb.ROLE_STANDBY:
        print_aside(
            f"This replica is a standby; the leader is {replica.leader or 'not known yet'}."
        )
    elif replica.role == pb.ROLE_DRY_RUN:
        print_aside("This daemon is a dry run, which writes nothing.")


def _channel(target: str, options: ClientFlags) -> grpc.Channel:
    tls = options.debug_tls
    if tls is None:
        return grpc.insecure_channel(target, _OPTIONS)
    try:
        pems = tls.read()
    except TlsError as error:
        fail(str(error))
    name = options.debug_tls_server_name
    override = [("grpc.ssl_target_name_override", name)] if name else []
    credentials = grpc.ssl_channel_credentials(*pems)
    return grpc.secure_channel(target, credentials, [*_OPTIONS, *override])


def _describe(error: grpc.RpcError, address: Address, options: ClientFlags) -> str:
    # gRPC starts its message with load-balancing details, which say nothing for one address.
    details = safe((error.details() or error.code().name).rpartition("last error: ")[2])
    match error.code():
        case grpc.StatusCode.UNAVAILABLE if "Connection refused" in details:
            return (
                f"nothing listens at {address}. Start `clustermesh-sync run`, or set "
                "--debug-address. In a cluster, run this in the daemon's pod with kubectl exec."
            )
        case grpc.StatusCode.UNAVAILABLE:
            check = (
                "that both ends trust each other's CA, and --debug-tls-server-name"
                if options.debug_tls
                else "whether it wants --debug-tls-cert, --debug-tls-key and --debug-tls-ca"
            )
            return f"no answer from {address} ({details}). Check --debug-address, and {check}."
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"{address} did not answer within {options.timeout:g}s; see --timeout"
        case grpc.StatusCode.UNIMPLEMENTED:
            return f"{address} is not the debug API of this release; check --debug-address"
    return details
