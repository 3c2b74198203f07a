"""What Cilium would make of the daemon's writes, by the models in tests/support."""

import math
import re
from collections import Counter
from ipaddress import ip_address

import grpc

from daemon.debug.v1 import debug_pb2, debug_pb2_grpc
from kube.mcs import DERIVED_SERVICE_ANNOTATION
from lab.clients.slices import SERVICE_LABEL, SLICES
from tests.chaos.exports import LOCAL_RANGE, NAMES, NAMESPACE, backends
from tests.support.cilium_models import Moment, is_global
from tests.support.importing import IMPORT, VERSION

# Whoever makes a Service global on purpose also sets this, to a new number each time.
EDIT = "chaos.test/edit"
# This is set with it while no fault keeps the daemon from writing.
SECONDS_ALLOWED = "chaos.test/seconds-allowed"

_TAKES_NO_TRAFFIC = {"InReserve", "Drained", "Blocked", "InNoTier"}


def imported_yet_exported(moment, name):
    return sorted(each for each in moment.exported(name) if ip_address(each) not in LOCAL_RANGE)


def with_imported_endpoints(moment):
    """The names of the Services whose slices hold a peer's address."""
    return {
        each["metadata"]["labels"].get(SERVICE_LABEL)
        for each in moment.slices.values()
        for endpoint in each["endpoints"] or ()
        if ip_address(endpoint["addresses"][0]) not in LOCAL_RANGE
    }


async def present(api):
    """The Services and slices of the imports' namespace, from two listings."""
    listings = [await api.items(*kind, NAMESPACE) for kind in (("v1", "Service"), SLICES)]
    return Moment(*({each["metadata"]["name"]: each for each in items} for items in listings))


class ExportWatch:
    """Takes a CiliumWatcher's moments, and reports a peer's address that would be exported again.

    A Service that someone has made global is excused until it is no longer, or its time is up.
    """

    def __init__(self, site, report):
        self.seen = Counter()
        self.slowest_undo = 0  # in seconds, of the edits that had a limit
        self._site, self._report = site, report
        self._edits = set()  # the Service and the number of each edit so far
        self._edited_at = {}  # by Service, while it is global since an edit
        self._exporting = set()  # the Services that exported a peer's address at the last moment

    def __call__(self, moment):
        self.seen["moments checked for exports"] += 1
        self._note_edits(moment)
        before, self._exporting = self._exporting, set()
        for name in moment.services:
            if addresses := imported_yet_exported(moment, name):
                self._exporting.add(name)
                if name not in self._edited_at:
                    self._report(
                        f"at revision {moment.revision}, Cilium in {self._site} would export "
                        f"imported addresses of {name}: {', '.join(addresses)}"
                    )
        for name, (edited, allowed) in list(self._edited_at.items()):
            if name in before and (took := moment.time - edited) > allowed:
                self._report(f"{self._site} still exported {name} {took:.1f} s after its edit")
            if name in before and allowed < math.inf:
                self.slowest_undo = max(self.slowest_undo, took)
            self.seen["edits undone"] += name in before - self._exporting
            if name not in moment.services or not is_global(moment.services[name]):
                del self._edited_at[name]

    def _note_edits(self, moment):
        for name, service in moment.services.items():
            annotations = service["metadata"].get("annotations", {})
            if EDIT in annotations and (edit := (name, annotations[EDIT])) not in self._edits:
                self._edits.add(edit)
                self._edited_at[name] = moment.time, float(annotations.get(SECONDS_ALLOWED, "inf"))


async def wrongly_balanced(name, site):
    """How either kind of agent would balance an import or an alias otherwise than explained."""
    api, sources = site.plane.api, [each for each in site.sources.values() if each.exports]
    moment = await present(api)
    # What a user would ask `explain` about, with its import and its Service.
    targets = {}
    for each in await api.items(VERSION, "ServiceImport", NAMESPACE):
        if each["spec"]["type"] == "ClusterSetIP":  # Cilium balances nothing for a headless one.
            meta = each["metadata"]
            targets[meta["name"]] = meta["name"], meta["annotations"][DERIVED_SERVICE_ANNOTATION]
    for alias, service in moment.services.items():
        imported = service["metadata"].get("annotations", {}).get(IMPORT)
        if imported in NAMES and service["spec"].get("clusterIP") != "None":
            targets[alias] = imported, alias
    found = []
    async with grpc.aio.insecure_channel((await site.leader()).debug_address) as channel:
        explain = debug_pb2_grpc.DebugServiceStub(channel).ExplainService
        for asked, (imported, service) in targets.items():
            try:
                answer = await explain(
                    debug_pb2.ExplainServiceRequest(namespace=NAMESPACE, name=asked), timeout=30
                )
            except grpc.aio.AioRpcError as error:
                return [f"{name} cannot explain {asked}: {error.details()}"]
            offered = {
                each.name: backends(each.peer.cluster_id, imported)
                for each in sources
                if imported in each.exports.records
            }
            if imported in site.exported:
                offered["local"] = site.exported[imported]
            published = [ip for each in sources for ip in backends(each.peer.cluster_id, imported)]
            problems = disagreements(moment, service, answer.steps, offered, published)
            found += [f"in {name}, for {asked}, {problem}" for problem in problems]
    return found


def disagreements(moment, service, steps, offered, published):
    """Compares `explain`'s steps with the models. `offered` has each exporter's backends."""
    if pending := [step.detail for step in steps if step.reason == "WritesPending"]:
        return [f"writes are pending: {pending[0]}"]
    idle = {step.cluster for step in steps if step.reason in _TAKES_NO_TRAFFIC}
    in_use = {
        step.cluster
        for step in steps
        if step.topic == "slices" and re.search(r"\b[1-9]\d* ready", step.detail)
    }
    if wrong := sorted(in_use & idle | in_use - offered.keys()):
        return [f"explain counts ready endpoints of {', '.join(wrong)}, which should have none"]
    expected = {address for cluster in in_use for address in offered[cluster]}
    return [
        f"a {kind} agent uses {sorted(used)}, but explain says {sorted(expected)}"
        for kind in ("filtering", "regressed")
        if (used := moment.balanced(service, published, regressed=kind == "regressed")) != expected
    ]
