"""What each feature asks of the apiserver. The chart's roles are tested against this list."""

from typing import NamedTuple


class Rule(NamedTuple):
    """As in a Role: `resource` may end in a subresource."""

    group: str
    resource: str
    verbs: tuple[str, ...]

    def reads(self) -> "Rule":
        return self._replace(verbs=tuple(verb for verb in self.verbs if verb in _READ))


_WATCH = ("list", "watch")
_READ = ("get", *_WATCH)
_OWN = (*_READ, "create", "update", "delete")

# All are cluster-wide but the Lease's, which are needed in the Lease's namespace alone.
PERMISSIONS: dict[str, tuple[Rule, ...]] = {
    "sync": (
        Rule("", "services", _READ),
        Rule("", "namespaces", _READ),
        Rule("discovery.k8s.io", "endpointslices", _OWN),
        # For blockOwnerDeletion, where OwnerReferencesPermissionEnforcement is on.
        Rule("", "services/finalizers", ("update",)),
    ),
    "lease": (Rule("coordination.k8s.io", "leases", ("get", "create", "update")),),
    "guard": (
        Rule("networking.k8s.io", "servicecidrs", _WATCH),
        Rule("networking.k8s.io", "ipaddresses", _WATCH),
    ),
    "status": (Rule("clustermesh-sync.dev", "servicesyncstatuses", _OWN),),
    "events": (Rule("", "events", ("create", "patch")),),
    "mirror": (
        Rule("", "endpoints", _READ),
        Rule("", "endpoints/finalizers", ("update",)),
        Rule("discovery.k8s.io", "endpointslices", _OWN),
    ),
    "consul": (
        Rule("", "services", _WATCH),
        Rule("discovery.k8s.io", "endpointslices", _WATCH),
    ),
    "export": (
        Rule("", "services", _WATCH),
        Rule("", "namespaces", _WATCH),
        Rule("discovery.k8s.io", "endpointslices", _WATCH),
    ),
}
