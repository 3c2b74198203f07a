"""How to reach the apiserver and log in to it, read from a kubeconfig as kubectl reads it."""

from pathlib import Path

from kube.credentials.login import Login
from kube.credentials.model import Credentials
from kube.credentials.source import CredentialSource, Warn, log_warning

__all__ = ["CredentialSource", "Credentials", "kubeconfig_credentials"]


def kubeconfig_credentials(
    path: str | Path | None = None, context: str | None = None, warn: Warn = log_warning
) -> CredentialSource:
    """Uses `path`, else KUBECONFIG, else the pod's service account.

    Nothing is read until a client opens. `warn` is told of unused fields and failed renewals.
    """
    return CredentialSource(Login(str(path or ""), context, warn).load, warn)
