"""The verdict's state machine, in virtual time: one round each second."""

from hypothesis import given
from hypothesis import strategies as st

from daemon.features.probes.verdict import RECOVERY, START_GRACE, Doubt, Round, Verdict
from daemon.imports.health import Reach

A, B, C, D, E, F = ALL = tuple(f"10.2.0.{n}" for n in range(1, 7))


class Link:
    def __init__(self, addresses=ALL, *, current=True, **stored):
        self.now = 0.0
        self.verdict = Verdict(self.now, **stored)
        self.verdict.set_addresses(addresses, current=current)

    def run(self, seconds, accepting=(), resetting=(), own=True):
        """Returns the verdict after that many rounds, in which those addresses answer."""
        for _ in range(int(seconds)):
            self.now += 1
            dialled = self.verdict.first
            if not set(dialled) & {*accepting, *resetting}:
                dialled = self.verdict.addresses
            answers = ({a: 0.01 for a in each if a in dialled} for each in (accepting, resetting))
            self.verdict.observe(Round(*answers), self.now, own_cluster_answers=own)
        return self.verdict.reach

    def lose_etcd(self):
        self.verdict.set_addresses(self.verdict.addresses, current=False)


def working(addresses=ALL):
    link = Link(addresses)
    assert link.run(20, addresses) is Reach.REACHABLE
    return link


def test_one_silent_round_makes_a_peer_unreachable_and_ten_seconds_of_answers_end_that():
    link = working()
    assert link.run(1) is Reach.UNREACHABLE
    assert link.run(RECOVERY, ALL) is Reach.UNREACHABLE
    assert link.run(1, ALL) is Reach.REACHABLE


def test_a_link_that_flaps_stays_unreachable():
    link = working()
    for _ in range(10):
        assert link.run(2) is link.run(8, ALL) is Reach.UNREACHABLE


def test_a_stall_of_ours_does_not_count_towards_recovery():
    link = working()
    link.run(1)
    link.run(1, ALL)
    link.now += 60
    assert link.run(2, ALL) is Reach.UNREACHABLE


def test_a_peer_that_never_answered_is_never_unreachable_even_if_a_firewall_sends_resets():
    link = Link()
    assert link.run(5, resetting=ALL) is link.run(60) is Reach.NEVER_ANSWERED
    assert link.run(1, [F]) is Reach.REACHABLE


def test_only_the_address_that_answered_last_is_dialled():
    link = working()
    assert link.verdict.first == (A,)
    assert link.run(1, [D]) is Reach.REACHABLE
    assert link.verdict.first == (D,)


def test_crashed_processes_are_no_fault_of_the_network():
    link = working()
    link.lose_etcd()
    assert link.run(60, resetting=ALL) is Reach.REACHABLE


def test_silence_proves_nothing_while_our_own_cluster_is_silent_too():
    link = working()
    assert link.run(60, own=False) is Reach.REACHABLE
    assert link.verdict.doubt is Doubt.OWN_CLUSTER
    assert link.run(1) is link.run(5, own=False) is Reach.UNREACHABLE


def test_the_silence_of_a_single_address_proves_nothing():
    link = working((A,))
    assert link.run(60) is Reach.REACHABLE
    assert link.verdict.doubt is Doubt.ONE_ADDRESS


def test_the_last_known_addresses_serve_however_long_the_etcd_has_been_away():
    for away in (0, 3600):
        link = working()
        link.lose_etcd()
        assert link.run(away, ALL[1:]) is Reach.REACHABLE
        assert link.run(1) is Reach.UNREACHABLE


def test_a_cluster_that_dies_over_a_few_seconds_is_unreachable():
    link = working()
    link.lose_etcd()
    link.run(2, [A])
    assert link.run(1) is Reach.UNREACHABLE


def test_a_rollout_that_we_cannot_read_gives_no_verdict_until_the_list_is_current():
    for addresses, last_wave in ((ALL, [A, C, E]), ((A, B, C), [B, C]), ((A, B), [B])):
        link = working(addresses)
        link.lose_etcd()
        link.run(5, last_wave)
        assert link.run(600) is Reach.REACHABLE
        assert link.verdict.doubt is Doubt.OUTDATED
        link.verdict.set_addresses(addresses, current=True)
        assert link.run(1) is Reach.UNREACHABLE


def test_stored_addresses_are_doubted_until_the_etcd_has_had_time_to_replace_them():
    link = Link(current=False, reach=Reach.REACHABLE)
    assert link.run(START_GRACE - 1) is Reach.REACHABLE
    assert link.run(1) is Reach.UNREACHABLE
    assert Link(current=False, reach=Reach.REACHABLE, outdated=True).run(60) is Reach.REACHABLE


def test_a_stored_verdict_needs_the_whole_recovery():
    link = Link(current=False, reach=Reach.UNREACHABLE)
    assert link.run(RECOVERY, ALL) is Reach.UNREACHABLE
    assert link.run(1, ALL) is Reach.REACHABLE


def test_a_peer_that_withdraws_its_addresses_starts_over():
    link = working()
    link.run(1)
    link.verdict.set_addresses((), current=True)
    assert link.verdict.reach is Reach.NOT_PROBED
    link.verdict.set_addresses(ALL, current=True)
    assert link.run(1) is Reach.NEVER_ANSWERED


def test_a_series_of_answers_must_cover_the_whole_span():
    link = working()
    assert link.verdict.answered_throughout(19, 19.4)
    assert not link.verdict.answered_throughout(20, 20.4)
    link.run(1)
    link.run(1, ALL)
    assert not link.verdict.answered_throughout(21, 21.4)


@given(st.lists(st.tuples(st.sets(st.sampled_from(ALL)), st.booleans(), st.booleans())))
def test_unreachable_begins_only_with_an_earlier_answer_total_silence_and_a_working_node(rounds):
    link, has_answered = Link(), False
    for accepting, own, current in rounds:
        link.verdict.set_addresses(ALL, current=current)
        before = link.verdict.reach
        if link.run(1, accepting, own=own) is Reach.UNREACHABLE and before is not Reach.UNREACHABLE:
            assert (has_answered, accepting, own) == (True, set(), True)
        has_answered |= bool(accepting)
