"""Turns a kubeconfig's cluster and user into credentials, at the start and at each renewal."""

import os
from base64 import b64encode

from yarl import URL

from kube.credentials.exec_plugin import run_plugin
from kube.credentials.fields import Cluster, User
from kube.credentials.model import Credentials, UserCredentials, bearer, read_file
from kube.credentials.oidc import OidcTokens
from kube.credentials.profile import Profile, first_profile
from kube.credentials.proxy import proxy_for
from kube.credentials.source import Warn
from kube.errors import CredentialsError


class Login:
    """Loads and renews credentials. The server and identity cannot change after the first load."""

    def __init__(self, path: str, context: str | None, warn: Warn) -> None:
        self._path = path
        self._context = context
        self._warn = warn
        self._profile: Profile | None = None
        self._from_plugin: UserCredentials | None = None
        self._token_file_was_read = False
        self._oidc = OidcTokens()

    async def load(self, run_plugin_again: bool) -> Credentials:
        profile = self._read_profile()
        cluster, url = profile.cluster, URL(profile.cluster.server)
        proxy = proxy_for(url, os.environ, cluster.proxy_url)
        login = UserCredentials()
        if cluster.secure:  # kubectl sends no secret in the clear
            login = await self._log_in(cluster, profile.user, run_plugin_again)
        in_url = _basic(url.user, url.password or "") if url.user else None
        return Credentials(
            server=f"{url.origin()}{url.raw_path}".rstrip("/"),
            ca=cluster.ca if cluster.secure else None,
            cert=login.cert,
            key=login.key,
            authorization=login.authorization or in_url,
            verify=not cluster.insecure_skip_tls_verify,
            server_name=(cluster.secure and cluster.tls_server_name) or None,
            proxy=proxy,
            namespace=profile.context.namespace or "default",
            impersonation=profile.impersonation(),
            expires=login.expires,
        )

    def _read_profile(self) -> Profile:
        if self._profile is None:
            self._profile, warnings = first_profile(self._path, self._context)
            for warning in warnings:
                self._warn(warning)
            return self._profile
        try:
            self._profile = self._profile.read_again()
        except CredentialsError as error:
            # The last good profile's token file or plugin can still supply new credentials.
            self._warn(f"the kubeconfig's last good version stays in use: {error}")
        return self._profile

    async def _log_in(
        self, cluster: Cluster, user: User, run_plugin_again: bool
    ) -> UserCredentials:
        if user.exec and not user.has_own_login:
            if run_plugin_again or self._from_plugin is None:
                self._from_plugin = await run_plugin(user.exec, cluster)
            return self._from_plugin
        login = UserCredentials()
        if user.has_token:
            login = UserCredentials(self._token(user))
        elif user.username:
            login = UserCredentials(_basic(user.username, user.password))
        elif user.auth_provider:
            login = await self._oidc.login(user.auth_provider.config)
        return login._replace(cert=user.cert, key=user.key) if user.cert else login

    def _token(self, user: User) -> str:
        """The Authorization header from `tokenFile`, or `token` until the file is first read."""
        if user.token_file:
            try:
                text = read_file(user.token_file, "tokenFile").decode("latin-1")
                header = bearer(text, f"tokenFile {user.token_file}")
            except CredentialsError:
                if self._token_file_was_read or not user.token:
                    raise
            else:
                self._token_file_was_read = True
                return header
        return bearer(user.token, "the kubeconfig's token")


def _basic(username: str, password: str) -> str:
    return "Basic " + b64encode(f"{username}:{password}".encode()).decode()
