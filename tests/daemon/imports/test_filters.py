"""What a pair's slices should hold, and the stand-ins that carry it to the reconciler."""

import pytest
from msgspec.structs import replace

from clustermesh.formats.keyspace import ClusterConfig
from clustermesh.formats.records import Backend, Port
from clustermesh.read.store.listeners import Listeners
from clustermesh.read.store.view import Cause, Problem
from clustermesh.read.store.view_writer import ViewWriter
from daemon.features.slices.standins import StandIns, stand_ins
from daemon.imports.decision import Action, Reason
from daemon.imports.filters.proof import CACHED_ANNOTATION, proof
from daemon.imports.settings import OnStale
from daemon.local.annotations import GLOBAL, SYNC_SLICES
from daemon.local.opt_in import Refusal, opt_in
from daemon.local.slices import backends_in
from daemon.local.targets import target_of
from tests.support.mesh.encoded import Table, service_value
from tests.support.pods import OWNER, pod, service, slice_of, synced

ALIAS = "io.cilium/global-service"
OLD, NEW = pod(0).ip, "10.0.0.9"
EXISTING = [slice_of([pod(0)])]
RECORD = service_value([NEW], name="foo")
LISTED_AT = 100


def view_of(value=None, *, listed=True, expired=False, cached=False):
    peer = ViewWriter("east", Listeners())
    if listed:
        table = Table("east", ClusterConfig(7, cached=cached))
        if value is not None:
            table.put(b"shop/foo", value)
        peer.listed(table, LISTED_AT)
    if expired:
        peer.set_problem(Problem(Cause.UNREACHABLE, "cut off"))
        peer.end_ttl()
    return peer.view


def outcome(view, existing=EXISTING, leading_since=0, on_stale=OnStale.WITHDRAW):
    target, proved = target_of(service()), view.is_proved(leading_since)
    decision = proof(service(), target, view, existing, proved=proved, on_stale=on_stale)
    return decision.action, decision.reason, {b.address: b.ready for b in decision.backends}


@pytest.mark.parametrize(
    ("annotations", "cluster_ip", "reason"),
    [
        ({GLOBAL: "true"}, "None", None),
        ({GLOBAL: "TRUE", "service.cilium.io/shared": "false"}, "None", None),
        ({ALIAS: "true"}, "None", None),
        ({GLOBAL: "true", SYNC_SLICES: "True"}, "10.96.0.9", None),
        ({}, "None", Refusal.NOT_GLOBAL),
        ({GLOBAL: "yes"}, "None", Refusal.NOT_GLOBAL),
        ({GLOBAL: "false", ALIAS: "true"}, "None", Refusal.NOT_GLOBAL),
        ({GLOBAL: "true"}, "10.96.0.9", Refusal.SYNC_OFF),
        ({GLOBAL: "true", SYNC_SLICES: "false"}, "None", Refusal.SYNC_OFF),
    ],
)
def test_a_service_opts_in_by_ciliums_rule(annotations, cluster_ip, reason):
    assert opt_in(service(annotations=annotations, cluster_ip=cluster_ip), True) is reason


def test_other_refusals_name_their_cause():
    wanted = {GLOBAL: "true", SYNC_SLICES: "true"}
    assert opt_in(None, True) is Refusal.NO_SERVICE
    assert opt_in(service(annotations=wanted, type="ExternalName"), True) is Refusal.EXTERNAL_NAME
    assert opt_in(service(annotations=wanted), False) is Refusal.NAMESPACE_NOT_GLOBAL


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (RECORD, (Action.PUBLISH, Reason.SYNCED, {NEW: True})),
        (service_value([], name="foo"), (Action.PUBLISH, Reason.SYNCED, {})),
        (None, (Action.REMOVE, Reason.NO_RECORD, {})),
        (service_value(name="foo", shared=False), (Action.REMOVE, Reason.NOT_SHARED, {})),
        (b"{", (Action.HOLD, Reason.UNREADABLE, {OLD: True})),
    ],
    ids=["record", "no backends", "no record", "unshared", "unreadable"],
)
def test_a_listed_peer_is_believed(value, expected):
    assert outcome(view_of(value)) == expected


def test_a_peer_that_was_not_listed_in_our_term_removes_nothing():
    held = Action.HOLD, Reason.UNPROVED, {OLD: True}
    assert outcome(view_of(listed=False)) == held
    assert outcome(view_of(RECORD), leading_since=LISTED_AT + 1) == held


def test_doubt_about_the_namespace_lets_gains_through_and_holds_losses():
    view = view_of(RECORD)
    view.table.removal_blocks["shop", ""] = 1
    assert outcome(view) == (Action.PUBLISH, Reason.UNREADABLE, {OLD: True, NEW: True})


def test_a_recreated_service_inherits_an_unreachable_peers_endpoints():
    orphans = [slice_of([pod(0)], owner_references=(replace(OWNER, uid="earlier"),))]
    assert outcome(view_of(listed=False), orphans) == (Action.PUBLISH, Reason.UNPROVED, {OLD: True})


@pytest.mark.parametrize(("listed", "address"), [(True, NEW), (False, OLD)])
def test_an_expired_peer_is_withdrawn_or_marked_unready(listed, address):
    view = view_of(RECORD, listed=listed, expired=True)
    assert outcome(view) == (Action.REMOVE, Reason.EXPIRED, {})
    unready = Action.PUBLISH, Reason.EXPIRED, {address: False}
    assert outcome(view, on_stale=OnStale.UNREADY) == unready


def test_a_cached_peer_never_expires_even_after_a_restart():
    assert outcome(view_of(RECORD, expired=True, cached=True))[1] is Reason.SYNCED
    marked = [slice_of([pod(0)], annotations={CACHED_ANNOTATION: "true"})]
    assert outcome(view_of(listed=False, expired=True), marked)[0] is Action.HOLD


def test_a_stand_in_is_reused_while_its_backend_is():
    kept, changed = Backend("10.0.0.1"), Backend("10.0.0.2")
    first = stand_ins("east", (kept, changed), StandIns())
    second = stand_ins("east", (replace(changed, ready=False), kept), first)
    assert second.pods[1] is first.pods[0]
    assert second.pods[0].conditions.ready is False
    assert stand_ins("east", second.backends, second) is second


def test_backends_can_be_read_back_from_their_slices():
    ports = (Port("", 1, "UDP"), Port("web", 2, "TCP", "h2c"))
    backends = [
        Backend("10.0.0.1", ports, "db-0", "a", ("b",)),
        Backend("10.0.0.2", ready=False, serving=True, terminating=True),
    ]
    standing = stand_ins("east", backends, StandIns())
    auto = service(annotations={"service.kubernetes.io/topology-mode": "Auto"})
    slices = synced(standing.pods, of=auto, nodes=standing.nodes("east"))
    assert list(backends_in(slices)) == backends
