"""One cluster's rejected values, and the services whose backends they leave uncertain."""

from collections import Counter

import msgspec
import structlog
from msgspec.structs import replace

from clustermesh.formats.records import Name

# Further ones cost no more than their keys do in etcd, and no line in the log.
MAX_EXPLAINED = 1000
_UNEXPLAINED = f"the reasons of only {MAX_EXPLAINED:,} refused keys are kept"

log = structlog.get_logger()


class Rejection(msgspec.Struct, frozen=True, gc=False):
    """A key whose current value is refused. `key` and `reason` are escaped.

    `service` is what it would have spoken for. Its name is empty where the value alone could
    have told, and so is its namespace where not even the key makes sense.
    """

    key: str
    reason: str
    service: Name
    has_last_good: bool
    blocks_removal: bool  # we may have missed a good value, or never had one


class Rejections(dict[bytes | Name, Rejection]):
    """Rejections by key, or by service where its keys are refused together."""

    def __init__(self, cluster: str) -> None:
        self.removal_blocks: Counter[Name] = Counter()  # `service` of each one that casts doubt
        self._cluster = cluster

    def note(
        self, key: bytes | Name, rejection: Rejection | None, known: Rejection | None = None
    ) -> set[Name]:
        """Sets or clears one, and returns the affected services. `known` is not logged again."""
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
