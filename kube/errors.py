"""The errors of calls to the apiserver."""

import re

import msgspec


class ApiError(Exception):
    """A failed call. `code` is the HTTP status, or 0 when there was no answer."""

    retry_after: float = 0  # the seconds that the apiserver asks us to wait

    def __init__(
        self, message: str, code: int = 0, reason: str = "", causes: tuple[str, ...] = ()
    ) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.causes = causes

    @property
    def outdated(self) -> bool:
        """Whether a write failed only because it was planned on an old copy of the object."""
        return self.code in (404, 409)

    @property
    def refused(self) -> bool:
        """Whether just this write was rejected, as by a quota or a webhook. Others may succeed."""
        return self.code not in (0, 401, 404, 409, 429, 502, 503, 504)


class CredentialsError(ApiError):
    """The kubeconfig or the pod's service account cannot be used."""


class WriteRefusedError(ApiError):
    """This process may not write now, so nothing was sent."""


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: tuple[_Cause, ...] = ()


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None


def cause_of(error: Exception) -> str:
    """Describes a network error, without the password of any proxy URL that aiohttp quotes."""
    return re.sub(r"://[^/\s]*@", "://", str(error)) or "no answer in time"


def from_status(body: bytes, code: int = 0) -> ApiError:
    """Builds an ApiError from an error response: a Status object, or a proxy's own text."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):
        status = _Status(message=body[:200].decode(errors="replace").strip())
    code = code or status.code
    causes = tuple(cause.reason for cause in status.details.causes) if status.details else ()
    return ApiError(f"HTTP {code}: {status.message}", code, status.reason, causes)
