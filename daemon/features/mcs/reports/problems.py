"""The findings of `status` for exports and imports that wait, or that nothing publishes.

`explain` suggests the same fixes.
"""

from collections import defaultdict
from collections.abc import Iterator

from clustermesh.formats.validate import escaped
from daemon.features.mcs.addresses.holds import HOLDS
from daemon.features.mcs.addresses.ranges import NoAddressError
from daemon.features.mcs.controller import ImportController
from daemon.features.mcs.exports.budgets import MAX_METADATA_BYTES, Budgets, Limit
from daemon.features.mcs.exports.sources import Sources
from daemon.features.mcs.mover import Mover
from daemon.imports.filters.policy import Policy
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.reasons.names import without_hash
from daemon.local.export_status import NO_PUBLISHER, PIN
from daemon.runtime.findings import Finding, about, counted, failure, some, warning
from kube.cache.store import Name

_ADD_A_RANGE = "create another ServiceCIDR, and add its name to --clusterset-service-cidr"
# The fix for each reason of the ClusterSetIP condition. {0} is the namespace, and {1} the name.
ADDRESS_FIXES = {
    "RangeMissing": "Create that ServiceCIDR, with the same range in every cluster.",
    "RangeTerminating": "Create it again, or name another in --clusterset-service-cidr.",
    "RangeFull": f"To make room, {_ADD_A_RANGE}.",
    "ServiceRangeReserved": f"To give imports a range of their own, {_ADD_A_RANGE}.",
    "PeerShareUsed": f"If that peer should have so many imports, {_ADD_A_RANGE}.",
    "RangeLacksFamily": "Add a range of that family to the ServiceCIDR's spec.cidrs.",
    "AwaitingRelease": "Wait: the apiserver frees an address within a minute of its Service's end.",
    "InvalidPin": f"Correct {PIN} in the oldest export's spec.exportedAnnotations.",
    "NotFirstChoice": (
        "It works at either address. To move it, free that address or pin another, and delete the "
        "import, which is made again at once:\n  kubectl -n {0} delete serviceimport {1}"
    ),
}


def problems(
    budgets: Budgets, policies: PolicyCache, importer: ImportController
) -> Iterator[Finding]:
    """One finding for each budget that a peer exceeds, and for each cause of waiting imports."""
    for peer, excesses in sorted(budgets.waiting.items()):
        for limit in Limit:
            if names := [name for name, each in excesses.items() if each.limit is limit]:
                what = f"there is no room for {listed(names, 'export')}"
                yield about(peer, over_budget(peer, policies.of(peer), limit, what))
    by_reason: defaultdict[str, list[Name]] = defaultdict(list)
    for name, obstacle in importer.obstacles.items():
        if isinstance(obstacle.cause, NoAddressError):
            by_reason[obstacle.cause.reason].append(name)
    for reason, names in sorted(by_reason.items()):
        first = min(names)
        message = f"there is no address for {listed(names, 'import')}: "
        message += str(importer.obstacles[first].cause)
        yield failure("import", reason, message, ADDRESS_FIXES[reason])


def publishing_problems(sources: Sources, mover: Mover) -> Iterator[Finding]:
    """One finding for the exports that nothing publishes, and one for the moves that wait."""
    # From the conditions, which a standby has too.
    unpublished = {
        name: condition.message
        for name, export in sources.exports.objects.items()
        for condition in export.status.conditions
        if (condition.type, condition.reason) == ("Ready", NO_PUBLISHER)
    }
    if unpublished:
        first = min(unpublished)
        message = f"peers may get no backend for {listed([*unpublished], 'export')}: "
        message += escaped(unpublished[first], 512)
        yield failure("export", NO_PUBLISHER, message, _explain(first))
    if waiting := mover.waiting:
        first = min(waiting)
        message = (
            f"the move to another Service waits for {listed([*waiting], 'import')}, and the old "
            f"Service works until then; for {'/'.join(first)}, {move_obstacle(mover, first)}"
        )
        yield warning("import", "MovePending", message, _explain(first))


def move_obstacle(mover: Mover, name: Name) -> str:
    """Why the import's move waits. Only another owner's Service is called by its hashed name."""
    why = mover.waiting[name]
    return why if why.startswith("Service ") else without_hash(why, name)


def _explain(name: Name) -> str:
    return f"See each step:\n  clustermesh-sync explain {'/'.join(name)} --kind import"


def over_budget(peer: str, policy: Policy, limit: Limit, what: str) -> Finding:
    """The finding for a peer that is over a limit. `what` is a clause that says what waits."""
    if limit is Limit.METADATA:
        cause = f"{peer} may export {MAX_METADATA_BYTES >> 20} MiB of labels and annotations"
        fix = f"In {peer}, shorten the ServiceExports' exportedLabels and exportedAnnotations."
    else:
        cause = (
            f"{peer} may have {counted(policy.max_imports, 'import')}, counting the addresses "
            "that are kept for its former ones"
        )
        fix = (
            f"Raise spec.maxImports in the PeerPolicy named {peer}, or delete the IPAddress that "
            f"keeps an address. This lists those:\n  kubectl get ipaddress -l {HOLDS}"
        )
    return failure("export", limit, f"{what}: {cause}", fix)


def listed(names: list[Name], noun: str) -> str:
    return f"{counted(len(names), noun)} ({some(sorted(map('/'.join, names)))})"
