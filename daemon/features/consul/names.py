"""Gives each service name in Consul to one Service, so that two Services are never merged."""

from collections.abc import Callable, Hashable, Iterator

from kube.cache.store import Name


class NameOwners:
    """Tracks which Kubernetes Service owns each service name in Consul.

    1. A Service that has instances under the name, from any publisher, holds it and is its owner.
    2. If none has, the last owner keeps it, as long as it still claims it.
    3. Otherwise the Service that claimed it first gets it.

    `changed` is called with each Service that may have gained or lost its name.
    """

    def __init__(self, changed: Callable[[Name], None]) -> None:
        self._changed = changed
        self._wanted: dict[Name, str] = {}
        self._claimants: dict[str, list[Name]] = {}
        self._holdings: dict[Hashable, set[tuple[str, Name]]] = {}
        self._holders: dict[str, dict[Name, set[Hashable]]] = {}

    def __iter__(self) -> Iterator[Name]:
        return iter(self._wanted)

    def owner(self, name: str) -> Name:
        """The Service that owns a claimed Consul name.

        Several Services hold a name only if two publishers began at once. The first by name wins.
        """
        return min(self._holders.get(name) or self._claimants[name][:1])

    def claim(self, service: Name, name: str) -> None:
        """Records the name that a Service wants. An empty name withdraws its claim."""
        old = self._wanted.get(service, "")
        if old == name:
            return
        if old:
            del self._wanted[service]
            self._claimants[old].remove(service)
            self._notify_claimants(old)
        if name:
            self._wanted[service] = name
            self._claimants.setdefault(name, []).append(service)
            self._notify_claimants(name)

    def hold(self, place: Hashable, holdings: set[tuple[str, Name]]) -> None:
        """Records which Consul names have instances in one `place`, and for which Services.

        A place is any key for a part of the catalog, such as a pair or a cluster.
        """
        old = self._holdings.pop(place, set())
        if holdings:
            self._holdings[place] = holdings
        for name, service in old ^ holdings:
            holders = self._holders.setdefault(name, {})
            before = set(holders)
            holders[service] = holders.get(service, set()) ^ {place}
            if not holders[service]:
                del holders[service]
            if not holders:
                del self._holders[name]
            if holders.keys() != before and name in self._claimants:
                self._notify_claimants(name)

    def release_all(self) -> None:
        self._holdings.clear()
        self._holders.clear()

    def _notify_claimants(self, name: str) -> None:
        claimants = self._claimants[name]
        if not claimants:
            del self._claimants[name]
            return
        owner = self.owner(name)
        claimants.sort(key=lambda claimant: claimant != owner)
        for claimant in claimants:
            self._changed(claimant)
