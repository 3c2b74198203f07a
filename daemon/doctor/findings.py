"""What a check can find."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

import msgspec


class Result(StrEnum):
    OK = "ok"
    WARNING = "warning"  # the sync works, but something is off or about to be
    FAILED = "failed"


class Fault(StrEnum):
    """The causes that only `doctor` tells apart. The rest are `clustermesh.view.Cause`."""

    NO_PEERS = "NoPeersConfigured"
    FILE_IGNORED = "FileIgnored"
    BAD_CERTIFICATE_FILE = "BadCertificateFile"
    EXPIRED = "CertificateExpired"
    NOT_YET_VALID = "CertificateNotYetValid"
    EXPIRES_SOON = "CertificateExpiresSoon"
    UNRESOLVED = "NameNotResolved"
    NO_CONNECTION = "NoConnection"
    NO_HANDSHAKE = "NoHandshake"
    UNTRUSTED = "ServerNotTrusted"
    WRONG_NAME = "ServerNameMismatch"
    CLIENT_REJECTED = "ClientCertificateRejected"
    UNSUPPORTED_KEY = "UnsupportedKeyType"
    HEARTBEAT_UNKNOWN = "HeartbeatUnknown"
    BAD_CREDENTIALS = "BadCredentials"
    KUBECONFIG = "KubeconfigProblem"
    NO_APISERVER = "ApiserverUnreachable"
    FORBIDDEN = "MissingPermission"
    NOT_SERVED = "ApiNotServed"
    CILIUM_SYNC_ON = "CiliumSyncOn"
    CILIUM_UNKNOWN = "CiliumConfigUnknown"
    WRONG_CLUSTER_NAME = "ClusterNameMismatch"
    NO_CONSUL = "ConsulUnusable"


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    check: str
    result: Result
    detail: str
    cause: str = ""
    fix: str = ""


def ok(check: str, detail: str) -> Finding:
    return Finding(check, Result.OK, detail)


def warning(check: str, cause: str, detail: str, fix: str) -> Finding:
    return Finding(check, Result.WARNING, detail, cause, _sentence(fix))


def failure(check: str, cause: str, detail: str, fix: str) -> Finding:
    return Finding(check, Result.FAILED, detail, cause, _sentence(fix))


def _sentence(fix: str) -> str:
    """As in `explain`, where any further lines are commands."""
    return fix[0].upper() + fix[1:] + ("" if "\n" in fix or fix.endswith(".") else ".")


class StepError(Exception):
    """A failure that leaves the later steps nothing to check."""

    def __init__(self, check: str, cause: str, detail: str, fix: str) -> None:
        super().__init__(detail)
        self.finding = failure(check, cause, detail, fix)


@contextmanager
def steps(findings: list[Finding]) -> Iterator[None]:
    """Ends at the first StepError, which becomes the last finding."""
    try:
        yield
    except StepError as error:
        findings.append(error.finding)


def passed(findings: list[Finding]) -> bool:
    return all(finding.result is not Result.FAILED for finding in findings)
