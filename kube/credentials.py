"""How to reach the apiserver, as the official client reads it from a kubeconfig or a pod."""

import os
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec
import yaml

from kube.errors import CredentialsError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Credentials(msgspec.Struct, frozen=True):
    server: str
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    authorization: str | None = None
    verify: bool = True
    server_name: str | None = None
    proxy: str | None = None
    namespace: str = "default"

    def tls_material(self) -> tuple[bytes, ...]:
        """What the certificate files hold now; it differs after a rotation."""
        try:
            files = (self.ca_file, self.cert_file, self.key_file)
            return tuple(Path(file).read_bytes() for file in files if file)
        except OSError as error:
            raise CredentialsError(f"cannot read the apiserver's certificates: {error}") from error

    def tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            raise CredentialsError(f"cannot load the apiserver's certificates: {error}") from error
        # Python 3.13 turned this on. It refuses older cluster CAs that kubectl accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


CredentialSource = Callable[[], Awaitable[Credentials]]


def kubeconfig_credentials(
    path: str | Path | None = None, context: str | None = None
) -> CredentialSource:
    """Uses `path`, else KUBECONFIG, else the pod's service account; each call reads them anew."""
    paths = str(path or os.environ.get("KUBECONFIG", ""))

    async def load() -> Credentials:
        if paths:
            return await _from_kubeconfig(paths, context)
        if context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise CredentialsError(
                "no kubeconfig was given: pass --kubeconfig or set KUBECONFIG"
                + ("" if context else ", or run in a pod that has a service account")
            )
        return _from_pod()

    return load


async def _from_kubeconfig(paths: str, context: str | None) -> Credentials:
    # The official client takes half a second to import, which `--help` should not pay.
    from kubernetes.aio import client, config

    if not any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        raise CredentialsError(
            f"kubeconfig {paths} is not a file: check --kubeconfig or KUBECONFIG"
        )
    loaded = client.Configuration(host="")
    try:
        loader = await config.load_kube_config(paths, context, loaded, persist_config=False)
    except (config.ConfigException, OSError, ValueError, yaml.YAMLError) as error:
        raise CredentialsError(f"kubeconfig {paths}: {error}") from error
    except (AttributeError, LookupError, TypeError) as error:
        # The loader does not check the document's shape before it uses it.
        raise CredentialsError(
            f"{paths} is not a kubeconfig: it needs clusters, contexts and users"
        ) from error
    if not str(loaded.host).startswith(("https://", "http://")):
        raise CredentialsError(f"kubeconfig {paths}: the cluster's server must be an https:// URL")
    return _convert(loaded, loader.current_context["context"].get("namespace"))


def _from_pod() -> Credentials:
    from kubernetes.aio import client, config

    loaded = client.Configuration()
    try:
        config.load_incluster_config(loaded, try_refresh_token=False)
        namespace = _POD_NAMESPACE.read_text().strip() if _POD_NAMESPACE.exists() else None
    except (config.ConfigException, OSError) as error:
        raise CredentialsError(
            f"cannot use the pod's service account ({error}): "
            "set automountServiceAccountToken, or pass --kubeconfig"
        ) from error
    return _convert(loaded, namespace)


def _convert(loaded: Any, namespace: str | None) -> Credentials:
    return Credentials(
        server=loaded.host,
        ca_file=loaded.ssl_ca_cert,
        cert_file=loaded.cert_file,
        key_file=loaded.key_file,
        # A token file often ends in a newline, which a header may not hold.
        authorization=loaded.api_key.get("BearerToken", "").strip() or None,
        verify=loaded.verify_ssl,
        server_name=loaded.tls_server_name,
        proxy=loaded.proxy,
        namespace=namespace or "default",
    )
