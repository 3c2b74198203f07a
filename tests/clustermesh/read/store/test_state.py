"""A peer's state machine."""

from clustermesh.formats.keyspace import ClusterConfig
from clustermesh.read.store import state
from clustermesh.read.store.listeners import Listeners
from clustermesh.read.store.state import TRANSITIONS, PeerEvent, State
from clustermesh.read.store.table import Table
from clustermesh.read.store.view import Cause, Problem
from clustermesh.read.store.view_writer import ViewWriter


def test_the_docstring_shows_the_table_that_the_code_uses():
    lines = (line for line in state.__doc__.splitlines() if "|" in line)
    (_, *events), *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    shown = {
        State[name]: {
            PeerEvent[event]: State[cell]
            for event, cell in zip(events, cells, strict=True)
            if cell != "-"
        }
        for name, *cells in rows
    }
    assert shown == TRANSITIONS


def test_a_peer_expires_only_while_it_fails_and_only_a_listing_makes_it_ready():
    writer = ViewWriter("east", Listeners())
    unreachable, syncing = Problem(Cause.UNREACHABLE, ""), Problem(Cause.SYNCING, "")
    writer.set_problem(unreachable)
    assert writer.view.state is State.CONNECTING
    writer.listed(Table("east", ClusterConfig(7)), 1)
    writer.set_problem(syncing)
    writer.end_ttl()
    assert writer.view.state is State.STALE
    for problem in (unreachable, unreachable, syncing):
        writer.set_problem(problem)
        assert writer.view.state is State.EXPIRED
    writer.listed(Table("east", ClusterConfig(7)), 2)
    assert (writer.view.state, writer.view.expiries) == (State.READY, 1)
