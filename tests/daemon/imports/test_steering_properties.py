"""Random histories of drains, tiers, Pods, failures and restarts, written in random order."""

import random
import time

import pytest

from clustermesh.view import Cause, Problem
from daemon.imports import steering
from daemon.imports.annotations import GLOBAL
from daemon.imports.rules import FAILOVER, MIN_READY
from tests.daemon.imports.world import World

PEERS = ("east", "west", "north")
BLOCKS = {"local": 9, "east": 1, "west": 2, "north": 3}


class History:
    def __init__(self, directory, seed):
        self.random = random.Random(seed)
        self.world = World(directory, PEERS)
        self.pods = {name: set() for name in BLOCKS}
        self.modes = dict.fromkeys(PEERS, "Active")
        self.tiers, self.minimum = [], 1
        for cluster in BLOCKS:
            self.scale(cluster)
        self.restart()

    def scale(self, cluster=None):
        cluster = cluster or self.random.choice(list(BLOCKS))
        count = self.random.choice([0, 0, 1, 3])
        pods = self.pods[cluster] = {f"10.{BLOCKS[cluster]}.0.{n + 1}" for n in range(count)}
        if cluster == "local":
            self.world.run_locally(*pods)
        else:
            self.world.put(cluster, *pods)

    def reorder(self):
        names = self.random.sample([*BLOCKS, "*"], self.random.randint(0, 5))
        self.tiers = []
        for name in names:
            if not self.tiers or self.random.random() < 0.7:
                self.tiers.append([])
            self.tiers[-1].append(name)
        self.minimum = self.random.randint(1, 4)
        order = {FAILOVER: " > ".join(map(", ".join, self.tiers))} if names else {}
        self.world.annotate({GLOBAL: "true", MIN_READY: str(self.minimum), **order})

    def set_mode(self, modes=("Active", "Drained", "Blocked"), among=PEERS):
        cluster = self.random.choice(among)
        self.modes[cluster] = self.random.choice(modes)
        self.world.set_policy(cluster, mode=self.modes[cluster])

    def drain_or_undrain(self):
        if unblocked := [cluster for cluster in PEERS if self.modes[cluster] != "Blocked"]:
            self.set_mode(("Active", "Drained"), unblocked)

    def fail_or_recover(self):
        peer = self.world.peers[self.random.choice(PEERS)]
        if peer.view.problem:
            peer.listed(peer.view.table, time.monotonic())
        else:
            peer.fail(Problem(Cause.UNREACHABLE, "cut"))

    def restart(self):
        self.world.restart()
        self.world.confirm()

    def writes(self):
        for _ in range(50):
            if not self.world.told:
                return
            yield from self.world.sync(self.random.choice(sorted(self.world.told)))
        raise AssertionError("it does not settle")

    def permitted(self):
        named = {name for tier in self.tiers for name in tier}
        in_tier = {c for c in PEERS if not named or c in named or "*" in named}
        return {cluster for cluster in in_tier if self.modes[cluster] != "Blocked"}

    def of(self, clusters):
        return {address for cluster in clusters for address in self.pods[cluster]}


@pytest.mark.parametrize("failback_delay", [0, 10])
async def test_no_mix_leaves_a_service_without_a_ready_endpoint_while_a_source_has_one(
    tmp_path, monkeypatch, failback_delay
):
    monkeypatch.setattr(steering, "FAILBACK_DELAY", failback_delay)
    for seed in range(40):
        history = History(tmp_path, seed)
        gentle = [history.drain_or_undrain, history.fail_or_recover]
        gentle += [history.restart, history.reorder]
        list(history.writes())
        for _ in range(25):
            had_one = bool(history.world.ready())
            change = history.random.choice([*gentle, history.scale, history.set_mode])
            change()
            for _ in history.writes():
                has_source = history.of(history.permitted() | {"local"})
                if had_one and has_source and change in gentle:  # not even between two writes
                    assert history.world.ready(), seed

            ready, sources = history.world.ready(), history.permitted() | {"local"}
            assert ready <= history.of(sources), seed
            assert bool(ready) == bool(history.of(sources)), seed
            stale = {name for name, peer in history.world.peers.items() if peer.view.problem}
            drained = {name for name, mode in history.modes.items() if mode == "Drained"}
            if not failback_delay and history.of(sources - stale - drained):
                assert ready.isdisjoint(history.of(drained)), seed
        history.world.imports.set_leading(False)
