"""Runs a kubeconfig's exec plugin, by client-go's ExecCredential protocol."""

import asyncio
import math
import os
import signal
import subprocess
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from kube.credentials.fields import Cluster, Exec
from kube.credentials.model import UserCredentials, bearer, read_pem
from kube.errors import CredentialsError

_TIMEOUT = 30
_TIMEOUT_ON_A_TERMINAL = 600  # someone may be logging in
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"

# A full-screen program sets this, so that no plugin takes its keys or writes over it.
terminal_is_taken = ContextVar("terminal_is_taken", default=False)


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _Answer(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status
    kind: Literal["ExecCredential"] = "ExecCredential"


async def run_plugin(plugin: Exec, cluster: Cluster) -> UserCredentials:
    name = f"exec plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and _is_free_terminal(0)
    if plugin.interactive_mode == "Always" and not interactive:
        why = "this command uses the terminal" if os.isatty(0) else "stdin is not a terminal"
        raise CredentialsError(f"{name} has interactiveMode Always, but {why}")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    env = os.environ | {variable.name: variable.value for variable in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    try:
        output = await _run([plugin.command, *plugin.args], env, interactive)
    except FileNotFoundError:
        hint = " ".join(plugin.install_hint.split()) or "install it, or correct the command"
        raise CredentialsError(f"{name} was not found: {hint}") from None
    except subprocess.TimeoutExpired as error:
        raise CredentialsError(
            f"{name} gave no answer in {error.timeout:.0f}s{_stderr_tail(error.stderr)}"
        ) from None
    except subprocess.CalledProcessError as error:
        raise CredentialsError(
            f"{name} failed with status {error.returncode}{_stderr_tail(error.stderr)}"
        ) from None
    except (OSError, ValueError) as error:
        raise CredentialsError(f"cannot run {name}: {error}") from None
    return _parse_output(output, plugin.api_version, name)


def _is_free_terminal(descriptor: int) -> bool:
    return os.isatty(descriptor) and not terminal_is_taken.get()


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    optional = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": read_pem(cluster.ca, "certificate-authority"),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = {each.name: each.extension for each in cluster.extensions}.get(_CLUSTER_EXTENSION)
    return {key: value for key, value in optional.items() if value} | {"config": config}


async def _run(argv: list[str], env: dict[str, str], interactive: bool) -> bytes:
    """Runs the plugin, and returns its stdout. Its stderr goes to a terminal, or is captured."""
    on_terminal = interactive or _is_free_terminal(2)
    # Not the loop's own subprocesses: uvloop forks, which is not safe beside gRPC's threads.
    process = subprocess.Popen(  # noqa: ASYNC220
        argv,
        env=env,
        stdin=None if interactive else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if on_terminal else subprocess.PIPE,
        start_new_session=not on_terminal,  # so that a script's children can be ended with it
    )
    timeout = _TIMEOUT_ON_A_TERMINAL if on_terminal else _TIMEOUT
    try:
        output, errors = await asyncio.to_thread(process.communicate, None, timeout)
    except BaseException:
        with suppress(ProcessLookupError):
            (os.kill if on_terminal else os.killpg)(process.pid, signal.SIGKILL)
        raise
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, argv[0], stderr=errors)
    return output


def _stderr_tail(stderr: bytes | None) -> str:
    words = " ".join((stderr or b"")[-500:].decode(errors="replace").split())
    return words and ": " + "".join(filter(str.isprintable, words))


def _parse_output(output: bytes, api_version: str, name: str) -> UserCredentials:
    try:
        if output.lstrip().startswith(b"{"):
            answer = msgspec.json.decode(output, type=_Answer)
        else:
            answer = msgspec.yaml.decode(output, type=_Answer)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # A syntax error may quote the output, and so a secret.
        why = error if isinstance(error, msgspec.ValidationError) else "it is not JSON"
        raise CredentialsError(f"{name} did not print an ExecCredential: {why}") from None
    if answer.api_version != api_version:
        raise CredentialsError(
            f"{name} answered with apiVersion {answer.api_version!r}, but the kubeconfig "
            f"has {api_version}: make them agree"
        )
    status = answer.status
    cert, key = status.client_certificate_data, status.client_key_data
    if bool(cert) != bool(key) or not (cert or status.token):
        raise CredentialsError(
            f"{name} must give a token, or both clientCertificateData and clientKeyData"
        )
    return UserCredentials(
        bearer(status.token, f"the token of {name}") if status.token else None,
        cert.encode() if cert else None,
        key.encode() if key else None,
        status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf,
    )
