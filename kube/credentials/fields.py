"""The structs for a kubeconfig's clusters, users and contexts, with their validation.

Validation raises ValueError, which msgspec reports with the place in the document.
"""

from typing import Any, Literal

from msgspec import Struct, field
from yarl import URL

_EXEC_V1 = "client.authentication.k8s.io/v1"
_EXEC_V1BETA1 = "client.authentication.k8s.io/v1beta1"


class Extension(Struct, frozen=True):
    name: str = ""
    extension: Any = None


class Context(Struct, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""
    extensions: tuple[Extension, ...] = ()


class Cluster(Struct, frozen=True, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    proxy_url: str = ""
    disable_compression: bool = False  # we never ask for compression
    extensions: tuple[Extension, ...] = ()

    def __post_init__(self) -> None:
        url = URL(self.server)
        if url.scheme not in ("https", "http") or not url.raw_host:
            raise ValueError("the server must be an https:// URL")
        _one_of(self, "certificate-authority", "certificate-authority-data")
        if self.secure and self.ca and self.insecure_skip_tls_verify:
            raise ValueError("set certificate-authority or insecure-skip-tls-verify, not both")

    @property
    def secure(self) -> bool:
        return URL(self.server).scheme == "https"

    @property
    def ca(self) -> str | bytes | None:
        return self.certificate_authority or self.certificate_authority_data or None


class Variable(Struct, frozen=True):
    name: str
    value: str = ""


class Exec(Struct, frozen=True, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""

    def __post_init__(self) -> None:
        if not self.command or not all(variable.name for variable in self.env):
            raise ValueError("the command, and each name in env, must not be empty")
        if self.api_version not in (_EXEC_V1, _EXEC_V1BETA1):
            raise ValueError(f"apiVersion must be {_EXEC_V1} or {_EXEC_V1BETA1}")
        if self.api_version == _EXEC_V1 and not self.interactive_mode:
            raise ValueError("interactiveMode must be set: Never, IfAvailable or Always")


class AuthProvider(Struct, frozen=True):
    name: str
    config: dict[str, str] = {}

    def __post_init__(self) -> None:
        if self.name != "oidc":
            raise ValueError(f"auth-provider {self.name} is gone from kubectl: use an exec plugin")
        if not (self.config.get("idp-issuer-url") and self.config.get("client-id")):
            raise ValueError("auth-provider oidc needs idp-issuer-url and client-id")


class User(Struct, frozen=True, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None
    extensions: tuple[Extension, ...] = ()

    def __post_init__(self) -> None:
        _one_of(self, "client-certificate", "client-certificate-data")
        _one_of(self, "exec", "auth-provider")
        if self.cert:
            _one_of(self, "client-key", "client-key-data")
            if not self.key:
                raise ValueError("a client-certificate needs client-key or client-key-data")
        if (self.token and self.password) or (self.has_token and self.username):
            raise ValueError("set a token, or username and password, not both")
        others = [self.as_uid, *self.as_groups]
        others += [value for values in self.as_user_extra.values() for value in values]
        if (any(others) or self.as_user_extra) and not self.as_user:
            raise ValueError("as-uid, as-groups and as-user-extra need `as` too")
        if not "".join([self.as_user, *others]).isprintable():
            raise ValueError("`as` and its related fields must not hold control characters")

    @property
    def cert(self) -> str | bytes | None:
        return self.client_certificate or self.client_certificate_data or None

    @property
    def key(self) -> str | bytes | None:
        return self.client_key or self.client_key_data or None

    @property
    def has_token(self) -> bool:
        return bool(self.token or self.token_file)

    @property
    def has_own_login(self) -> bool:
        """Whether the user has a token, username or certificate. If so, `exec` is not run."""
        return bool(self.has_token or self.username or self.cert)


def _one_of(entry: Struct, first: str, second: str) -> None:
    if all(getattr(entry, name.replace("-", "_")) for name in (first, second)):
        raise ValueError(f"set {first} or {second}, not both")
