"""One peer's rejected values, and the services whose endpoints must stay because of them."""

from collections import Counter

import msgspec
import structlog
from msgspec.structs import replace

from clustermesh.formats.records import Name

# Rejections beyond this many are not logged, and keep no reason, to bound memory and log volume.
MAX_EXPLAINED = 1000
_UNEXPLAINED = f"the reasons of only {MAX_EXPLAINED:,} refused keys are kept"

log = structlog.get_logger()


class Rejection(msgspec.Struct, frozen=True, gc=False):
    """A key whose current value is invalid. `key` and `reason` are safe to print.

    `service` is the service that the key belongs to. Its name is empty if only the value would have
    told, as for a slice. Its namespace is empty too if the key itself is invalid.
    """

    key: str
    reason: str
    service: Name
    has_last_good: bool
    blocks_removal: bool  # true if we never had a valid value, or may have missed one


class Rejections(dict[bytes | Name, Rejection]):
    """Rejections by key, or by service if all of a service's keys are rejected together."""

    def __init__(self, cluster: str) -> None:
        self.removal_blocks: Counter[Name] = Counter()  # by service, how many have `blocks_removal`
        self._cluster = cluster

    def record(
        self, key: bytes | Name, rejection: Rejection | None, known: Rejection | None = None
    ) -> set[Name]:
        """Sets or clears a key's rejection, and returns the affected services.

        A rejection that equals `known` has been logged before, and is not logged again.
        """
        old = self.pop(key, None)
        if old and old.blocks_removal:
            self.removal_blocks[old.service] -= 1
            if not self.removal_blocks[old.service]:
                del self.removal_blocks[old.service]
        if rejection:
            if len(self) >= MAX_EXPLAINED:
                rejection = replace(rejection, reason=_UNEXPLAINED)
            elif rejection not in (old, known):
                log.warning(
                    "rejected a record",
                    cluster=self._cluster,
                    key=rejection.key,
                    reason=rejection.reason,
                    last_good_kept=rejection.has_last_good,
                )
            self[key] = rejection
            if rejection.blocks_removal:
                self.removal_blocks[rejection.service] += 1
        return {each.service for each in (old, rejection) if each}
