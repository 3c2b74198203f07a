"""Runs the gRPC server, with reflection and the standard health service."""

import asyncio
from functools import partial

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from clustermesh.peers.tls import Credentials, TlsError
from daemon.debug.service import DebugService
from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import add_DebugServiceServicer_to_server
from daemon.runtime.feature import Feature
from daemon.runtime.serving.listen import listen

_SERVICE_NAME = pb.DESCRIPTOR.services_by_name["DebugService"].full_name
_MAX_CALLS = 64
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or two daemons on one machine would take turns to answer
    ("grpc.max_receive_message_length", 64 * 1024),
    ("grpc.keepalive_time_ms", 30_000),  # frees the streams of clients that vanished
)

log = structlog.get_logger()


def feature(service: DebugService, address: str, tls: Credentials | None) -> Feature:
    return Feature(name="debug", tasks={"debug": partial(_serve, service, address, tls)})


async def _serve(service: DebugService, address: str, tls: Credentials | None) -> None:
    server = grpc.aio.server(options=_OPTIONS, maximum_concurrent_rpcs=_MAX_CALLS)
    add_DebugServiceServicer_to_server(service, server)
    checks = health.aio.HealthServicer()
    await checks.set(_SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = (_SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)

    async def bind() -> None:
        try:
            if tls:
                server.add_secure_port(address, _credentials(tls))
            else:
                server.add_insecure_port(address)
        except RuntimeError as error:
            raise OSError("the port is in use, or the address is not this machine's") from error
        except TlsError as error:
            raise OSError(str(error)) from error

    await listen("--debug-address", address, bind)
    await server.start()
    try:
        await asyncio.Event().wait()
    finally:
        await server.stop(None)


def _credentials(tls: Credentials) -> grpc.ServerCredentials:
    """Mutual TLS credentials, read again for each connection so that rotation needs no restart."""

    def read() -> grpc.ServerCertificateConfiguration:
        ca, key, cert = tls.read()
        return grpc.ssl_server_certificate_configuration([(key or b"", cert or b"")], ca)

    def read_again() -> grpc.ServerCertificateConfiguration | None:
        try:
            return read()
        except TlsError as error:
            log.warning("the debug API keeps its last good certificate", error=str(error))
            return None

    return grpc.dynamic_ssl_server_credentials(
        read(),
        read_again,  # type: ignore[arg-type]
        require_client_authentication=True,
    )
