"""Connects to the daemon's debug API, and turns a failed call into a message with a fix."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from clustermesh.peers.tls import TlsError
from daemon.cli.options.ask import ClientFlags
from daemon.cli.options.flags import fail
from daemon.cli.output import print_aside
from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import DebugServiceStub
from daemon.diagnostics.no_answer import NoAnswerError
from daemon.runtime.findings import safe
from daemon.runtime.serving.address import Address, split_address

# In the daemon's Pod, a command inherits the listen address, which may be a wildcard.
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
    if len(options.contexts) > 1:
        fail("only `status` takes several contexts: give --context once")
    with failing_without_answer(), reach(options, next(iter(options.contexts), None)) as stub:
        yield stub


@contextmanager
def failing_without_answer() -> Iterator[None]:
    """Ends the command with status 2 if the block raises NoAnswerError."""
    try:
        yield
    except NoAnswerError as error:
        fail(safe(str(error)))


def reach(options: ClientFlags, context: str | None) -> AbstractContextManager[DebugServiceStub]:
    """Connects to the leader in `context`, or else to --debug-address. Raises NoAnswerError."""
    return _reach_leader(options, context) if options.asks_leader else _reach_address(options)


@contextmanager
def _reach_address(options: ClientFlags) -> Iterator[DebugServiceStub]:
    host, port = split_address(options.debug_address)
    address = Address(_WILDCARDS.get(host, host), port)
    with _channel(f"dns:///{address}", options, options.debug_tls_server_name) as channel:
        try:
            yield DebugServiceStub(channel)
        except grpc.RpcError as error:
            raise _no_answer(error, str(address), "--debug-address", options) from error


@contextmanager
def _reach_leader(options: ClientFlags, context: str | None) -> Iterator[DebugServiceStub]:
    from daemon.cli.ask.tunnel import tunnel_to_leader  # slow to import, and only needed here

    # The tunnel ends on the Pod's loopback, so the certificate is checked as it is in the Pod.
    server_name = options.debug_tls_server_name or "127.0.0.1"
    with (
        tunnel_to_leader(options, context) as tunnel,
        _channel(f"unix:{tunnel.socket}", options, server_name) as channel,
    ):
        stub, leader = DebugServiceStub(channel), tunnel.leader
        try:
            status = stub.ListClusters(pb.ListClustersRequest(), timeout=options.call_timeout)
            if (status.replica.identity, status.replica.role) != (leader.identity, pb.ROLE_LEADER):
                raise NoAnswerError(
                    f"the Lease names {leader.identity}, which has restarted or no longer leads. "
                    "Try again in 15 seconds, or use `status --wait`."
                )
            yield stub
        except grpc.RpcError as error:
            fallback = _no_answer(error, str(leader), "that the daemon runs there", options)
            raise tunnel.error or fallback from error


def as_data(message: Message) -> dict[str, Any]:
    """Protobuf's JSON form, with zeros and empty lists kept so that scripts need no defaults."""
    return MessageToDict(message, always_print_fields_with_no_presence=True)


def mention_role(replica: pb.Replica) -> None:
    """Prints a note to stderr if the replica that answered is a standby or a dry run."""
    if replica.role == pb.ROLE_STANDBY:
        print_aside(
            f"This replica is a standby; the leader is {replica.leader or 'not known yet'}. "
            "With --context or --kubeconfig, this command asks the leader."
        )
    elif replica.role == pb.ROLE_DRY_RUN:
        print_aside("This daemon is a dry run, which writes nothing.")


def _channel(target: str, options: ClientFlags, server_name: str | None) -> grpc.Channel:
    tls = options.debug_tls
    if tls is None:
        return grpc.insecure_channel(target, _OPTIONS)
    try:
        pems = tls.read()
    except TlsError as error:
        fail(str(error))
    override = [("grpc.ssl_target_name_override", server_name)] if server_name else []
    credentials = grpc.ssl_channel_credentials(*pems)
    return grpc.secure_channel(target, credentials, [*_OPTIONS, *override])


def _no_answer(error: grpc.RpcError, who: str, suspect: str, options: ClientFlags) -> NoAnswerError:
    final = error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
    return NoAnswerError(_describe(error, who, suspect, options), final=final)


def _describe(error: grpc.RpcError, who: str, suspect: str, options: ClientFlags) -> str:
    # gRPC starts its message with load-balancing details, which say nothing for one address.
    details = safe((error.details() or error.code().name).rpartition("last error: ")[2])
    details = re.sub(r"unix:\S+ ", "", details)  # the tunnel's socket means nothing to the user
    match error.code():
        case grpc.StatusCode.UNAVAILABLE if "Connection refused" in details:
            return (
                f"nothing listens at {who}. Start `clustermesh-sync run`, or set "
                "--debug-address. For a daemon in a cluster, give --context or --kubeconfig."
            )
        case grpc.StatusCode.UNAVAILABLE:
            check = (
                "that both ends trust each other's CA, and --debug-tls-server-name"
                if options.debug_tls
                else "whether it wants --debug-tls-cert, --debug-tls-key and --debug-tls-ca"
            )
            return f"no answer from {who} ({details}). Check {suspect}, and {check}."
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"{who} did not answer within {options.call_timeout or 0:g}s; see --timeout"
        case grpc.StatusCode.UNIMPLEMENTED:
            return f"{who} is not the debug API of this release; check {suspect}"
    return details
