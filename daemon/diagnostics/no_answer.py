"""The error of a command that cannot ask the daemon."""

from enum import StrEnum


class Silence(StrEnum):
    """Why a daemon does not answer, as far as we can tell."""

    UNKNOWN = "NoAnswer"  # the apiserver is away, a right is missing, or the call timed out
    DOWN = "DaemonDown"
    NOT_INSTALLED = "NoDaemon"  # there is no Lease
    EXPORTER_ONLY = "ExporterOnly"  # there is only an exporter's Lease
    OLDER_RELEASE = "OlderRelease"  # it lacks the call

    @property
    def is_absence(self) -> bool:
        """Whether the cluster has no daemon at all."""
        return self in (Silence.NOT_INSTALLED, Silence.EXPORTER_ONLY)


class NoAnswerError(Exception):
    """The daemon could not be asked. The message names the cause and the fix.

    `final` means that trying again will not help.
    """

    def __init__(
        self, message: str, *, final: bool = False, reason: Silence = Silence.UNKNOWN
    ) -> None:
        super().__init__(message)
        self.final = final
        self.reason = reason
