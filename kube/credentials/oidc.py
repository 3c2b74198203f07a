"""The `oidc` auth-provider: an ID token, and its refresh at the issuer."""

import os
import time
from base64 import b64decode, b64encode, urlsafe_b64decode
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus

import aiohttp
import msgspec
from yarl import URL

from kube.credentials.model import UserCredentials, bearer, read_pem
from kube.credentials.proxy import proxy_for
from kube.errors import CredentialsError, cause_of
from kube.tls import BadCaError, client_context

# As in kubectl. Refreshing sooner could use up a refresh token that kubectl is about to use.
_MARGIN = 10
_TIMEOUT = aiohttp.ClientTimeout(total=15)


class _Claims(msgspec.Struct):
    exp: float = 0


class _Discovery(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str
    refresh_token: str = ""


class OidcTokens:
    """Keeps refreshed tokens in memory, where kubectl would write them to the kubeconfig."""

    def __init__(self) -> None:
        self._id_token = ""
        # The kubeconfig's refresh token, and the one that the issuer has replaced it with.
        self._replaced: dict[str, str] = {}

    async def login(self, config: Mapping[str, str]) -> UserCredentials:
        token = max(config.get("id-token", ""), self._id_token, key=_expiry)
        if _expiry(token) < time.time() + _MARGIN:
            if not (written := config.get("refresh-token")):
                raise CredentialsError(
                    "auth-provider oidc has no valid id-token, and no refresh-token: log in again"
                )
            latest = self._replaced.get(written, written)
            tokens = await _refresh(config, latest)
            self._replaced = {written: tokens.refresh_token or latest}
            token = self._id_token = tokens.id_token
        return UserCredentials(bearer(token, "the id-token"), expires=_expiry(token))


def _expiry(token: str) -> float:
    try:
        _, claims, _ = token.split(".")
        return msgspec.json.decode(urlsafe_b64decode(claims + "=="), type=_Claims).exp
    except (ValueError, msgspec.DecodeError):
        return 0


async def _refresh(config: Mapping[str, str], refresh_token: str) -> _Tokens:
    issuer = config["idp-issuer-url"].rstrip("/")
    client = {"client_id": config["client-id"], "client_secret": config.get("client-secret", "")}
    login = b64encode(":".join(map(quote_plus, client.values())).encode()).decode()
    form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
    try:
        ca = b64decode(config.get("idp-certificate-authority-data", "")) or read_pem(
            config.get("idp-certificate-authority") or None, "idp-certificate-authority"
        )
        connector = aiohttp.TCPConnector(ssl=client_context(ca))
        async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as session:

            async def ask(method: str, url: str, **options: Any) -> bytes:
                proxy = proxy_for(URL(url), os.environ)
                async with session.request(method, url, proxy=proxy, **options) as response:
                    response.raise_for_status()
                    return await response.read()

            body = await ask("GET", f"{issuer}/.well-known/openid-configuration")
            url = msgspec.json.decode(body, type=_Discovery).token_endpoint
            try:
                body = await ask(
                    "POST", url, data=form, headers={"Authorization": f"Basic {login}"}
                )
            except aiohttp.ClientResponseError:  # some issuers want the client in the form
                body = await ask("POST", url, data=form | {k: v for k, v in client.items() if v})
            return msgspec.json.decode(body, type=_Tokens)
    except BadCaError as error:
        raise CredentialsError(f"idp-certificate-authority {error}") from error
    except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError) as error:
        cause = cause_of(error)
        raise CredentialsError(f"cannot refresh the id-token at {issuer}: {cause}") from None
