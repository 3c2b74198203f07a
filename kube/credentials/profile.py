"""The cluster and user that a process starts with, from a kubeconfig or from its pod."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import msgspec

from kube.credentials.fields import Cluster, Context, User
from kube.credentials.kubeconfig import Kubeconfig, NoEntryError
from kube.credentials.model import Headers
from kube.errors import CredentialsError

_POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# With letters, digits and `_.-~`, what a header's name may hold without escaping.
_HEADER_NAME_SIGNS = "!#$&'*+^`|"


class Profile(msgspec.Struct, frozen=True):
    """A context with its cluster and user. `paths` is empty for a pod's service account."""

    context: Context
    cluster: Cluster
    user: User
    paths: tuple[str, ...] = ()

    def read_again(self) -> "Profile":
        """Reads the same cluster and user again, even if the context now names others.

        Raises CredentialsError if the server or the identity has changed.
        """
        if not self.paths:
            return self
        now = _entries(Kubeconfig(self.paths), self.context, self.paths)
        before = self._identity()
        if changed := [name for name, value in now._identity().items() if value != before[name]]:
            raise CredentialsError(f"it has a different {', '.join(changed)}: restart to use that")
        return now

    def impersonation(self) -> Headers:
        user = self.user
        headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
        headers = [(name, value) for name, value in headers if value]
        headers += [("Impersonate-Group", group) for group in user.as_groups]
        for key, values in user.as_user_extra.items():
            name = f"Impersonate-Extra-{quote(key, _HEADER_NAME_SIGNS)}"
            headers += [(name, value) for value in values]
        return tuple(headers)

    def _identity(self) -> dict[str, object]:
        """The settings that decide the server and the identity, by their names in messages."""
        cluster, user = self.cluster, self.user
        oidc = user.auth_provider.config if user.auth_provider else {}
        return {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "proxy-url": cluster.proxy_url,
            "way to verify the server": (cluster.insecure_skip_tls_verify, bool(cluster.ca)),
            "way to log in": (user.has_token, bool(user.cert)),
            "username": user.username,
            "impersonation": self.impersonation(),
            "exec": user.exec,
            "auth-provider": (oidc.get("idp-issuer-url"), oidc.get("client-id")),
        }


def first_profile(path: str, context: str | None) -> tuple[Profile, list[str]]:
    """The profile to start with, and a warning for each of its fields that has no effect."""
    if paths := _paths(path):
        config = Kubeconfig(paths)
        chosen = config.entry(Context, context or config.current_context())
        profile = _entries(config, chosen, paths)
        unknown = [f"{each} is not a field that we know" for each in config.unknown_fields]
        unused = [f"{config.name}: {each}, as in kubectl" for each in _unused(profile)]
        return profile, unknown + unused
    if context or "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise CredentialsError(
            "no kubeconfig was given: pass --kubeconfig or set KUBECONFIG"
            + ("" if context else ", or run in a pod that has a service account")
        )
    return _pod_profile(), []


def context_names(path: str) -> list[str]:
    """The names of a kubeconfig's contexts, sorted. Raises CredentialsError."""
    return Kubeconfig(_paths(path)).context_names()


def _paths(path: str) -> tuple[str, ...]:
    listed = (path or os.environ.get("KUBECONFIG", "")).split(os.pathsep)
    return tuple(os.path.abspath(os.path.expanduser(each)) for each in listed if each)


def _entries(config: Kubeconfig, context: Context, paths: tuple[str, ...]) -> Profile:
    cluster = config.entry(Cluster, context.cluster)
    try:
        user = config.entry(User, context.user)
    except NoEntryError:
        if cluster.secure:
            raise
        user = User()  # as for `kubectl proxy`, which logs in for us
    if cluster.secure and not (user.has_own_login or user.exec or user.auth_provider):
        raise CredentialsError(
            f"{config.name}: user {context.user!r} has no credentials: "
            "give it a token, a tokenFile, a client-certificate or an exec plugin"
        )
    return Profile(context, cluster, user, paths)


def _unused(profile: Profile) -> Iterator[str]:
    user = profile.user
    if not profile.cluster.secure:
        if user.has_own_login or user.exec or user.auth_provider:
            yield "no credentials are sent to an http:// server"
        return
    if user.exec and user.has_own_login:
        yield "exec is unused beside a token, username or client-certificate"
    if user.auth_provider and (user.has_token or user.username):
        yield "auth-provider is unused beside a token or username"
    if user.key and not user.cert:
        yield "client-key is unused without client-certificate"
    if user.password and not user.username:
        yield "password is unused without username"


def _pod_profile() -> Profile:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}", "") for part in ("HOST", "PORT"))
    token, namespace = _POD_ACCOUNT / "token", _POD_ACCOUNT / "namespace"
    try:
        if not (host and port):
            raise ValueError("KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is empty")
        token.stat()
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        return Profile(
            Context(namespace=namespace.read_text().strip() if namespace.exists() else ""),
            Cluster(server, certificate_authority=str(_POD_ACCOUNT / "ca.crt")),
            User(token_file=str(token)),
        )
    except (OSError, ValueError) as error:
        raise CredentialsError(
            f"cannot use the pod's service account ({error}): "
            "set automountServiceAccountToken, or pass --kubeconfig"
        ) from error
