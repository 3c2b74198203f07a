"""The memory budget of one peer's table (--max-peer-bytes)."""

import math
from collections.abc import Iterable, Set

from clustermesh.formats.records import Name

# How much of the limit each kind of record may fill. The room that is kept free lets a newly
# wanted service in beside any number of unwanted ones, and lets those in use grow.
UNWANTED, WANTED, IN_USE = 0.75, 0.875, 1.0
# The most slices of one service. Each change to it costs time for every slice, even an empty one.
MAX_SLICES = 5000
# Records change their size all the time. Less freed room than this is not worth a listing.
_WORTH_A_LISTING = 0.01


class Budget:
    """Counts a table's bytes, and tracks which services are complete once records do not fit.

    A peer can have any number of keys, so the ones that were left out are not remembered. Once the
    budget is `exceeded`, it remembers the complete services instead. Any other service may have
    records that the table lacks.
    """

    def __init__(self, limit: float = math.inf) -> None:
        self.limit = limit
        self.used = 0
        self.exceeded = False
        self.in_use: Set[Name] = frozenset()  # already imported when the listing began
        self.prioritized: Set[Name] = frozenset()  # what the listing read first, `in_use` included
        self.decoded: set[Name] = set()  # the services that are charged for their decoded records
        self._charges: dict[Name, int] = {}
        self._complete: dict[str, set[str]] = {}  # names by namespace
        self._retry_below = 0.0

    @property
    def worth_listing_again(self) -> bool:
        return self.exceeded and self.used < self._retry_below

    def listed(self) -> None:
        """Records the end of a listing. Another is worthwhile only after some room is freed."""
        self._retry_below = self.used - self.limit * _WORTH_A_LISTING

    def request_listing(self) -> None:
        """Asks for a new listing, since records that were left out may now fit or be gone."""
        self._retry_below = math.inf

    def has_room(self, service: Name, growth: int, wanted: bool) -> bool:
        in_use = service in self.in_use or service in self.decoded
        share = IN_USE if in_use else WANTED if wanted else UNWANTED
        return growth <= 0 or self.used + growth <= self.limit * share

    def charged(self, service: Name) -> int:
        return self._charges.get(service, 0)

    def charge(self, service: Name, size: int, decoded: bool) -> None:
        """Sets how many bytes a service uses, and whether that includes its decoded records."""
        self.used += size - self._charges.pop(service, 0)
        if size:
            self._charges[service] = size
        (self.decoded.add if decoded else self.decoded.discard)(service)

    def may_lack(self, service: Name) -> bool:
        """Whether some of the service's records may have been left out."""
        return self.exceeded and service[1] not in self._complete.get(service[0], ())

    def leave_out(self, service: Name) -> None:
        """Marks a service as incomplete. An empty name marks its whole namespace."""
        if not self.exceeded:
            self.exceeded = True
            self.mark_complete((*self.prioritized, *self.decoded))
            self.request_listing()
        if service[1]:
            self._complete.get(service[0], set()).discard(service[1])
        else:
            self._complete.pop(service[0], None)

    def mark_complete(self, services: Iterable[Name]) -> None:
        for namespace, name in services if self.exceeded else ():
            self._complete.setdefault(namespace, set()).add(name)
