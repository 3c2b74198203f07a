"""The causes that doctor reports, and how one failed step ends a series of checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from daemon.runtime.findings import Finding, Severity, failure


class Fault(StrEnum):
    """The causes that only `doctor` reports. It also uses the daemon's own, in `Cause`."""

    NO_PEERS = "NoPeersConfigured"
    PEERS_UNREADABLE = "PeersUnreadable"
    NO_IDENTITY = "IdentityMissing"
    NOT_REPORTED = "NoStatus"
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
    DUPLICATE_ID = "DuplicateClusterID"
    BAD_CREDENTIALS = "BadCredentials"
    KUBECONFIG = "KubeconfigProblem"
    NO_APISERVER = "ApiserverUnreachable"
    NO_DAEMON = "DaemonDown"
    NOT_CHECKED = "NotChecked"
    FORBIDDEN = "MissingPermission"
    NOT_SERVED = "ApiNotServed"
    CILIUM_SYNC_ON = "CiliumSyncOn"
    CILIUM_MCS_ON = "CiliumMcsOn"
    CILIUM_UNKNOWN = "CiliumConfigUnknown"
    AFFINITY_BROKEN = "CiliumAffinityBroken"
    OPERATOR_FORBIDDEN = "CiliumOperatorLacksPermission"
    OPERATOR_UNKNOWN = "CiliumOperatorPermissionUnknown"
    WRONG_CLUSTER_NAME = "ClusterNameMismatch"


class StepError(Exception):
    """A failed check, after which the remaining checks of the series cannot run."""

    def __init__(self, check: str, cause: str, detail: str, fix: str) -> None:
        super().__init__(detail)
        self.finding = failure(check, cause, detail, fix)


@contextmanager
def steps(findings: list[Finding]) -> Iterator[None]:
    """Runs a series of checks. A StepError ends the block, and is added to `findings`."""
    try:
        yield
    except StepError as error:
        findings.append(error.finding)


def passed(findings: list[Finding]) -> bool:
    return all(finding.severity is not Severity.ERROR for finding in findings)
