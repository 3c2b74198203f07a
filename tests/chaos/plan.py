"""The kinds of fault, and a seeded plan of them."""

import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from kube.lease import DURATION
from lab.servers.relay import Relay
from tests.chaos import edits, faults


class Kind(NamedTuple):
    inflict: Callable
    victims: str
    weight: int
    seconds: tuple[float, float]


KINDS = {
    "cut-link": Kind(faults.cut_link, "links", 16, (0.2, 5)),
    "silence-link": Kind(faults.silence_link, "links", 12, (0.5, 8)),
    "lose-replies": Kind(faults.lose_replies, "links", 8, (0.5, 4)),
    "forget-link": Kind(faults.forget_link, "links", 4, (15, 20)),
    "replace-etcd": Kind(faults.replace_etcd, "peers", 14, (3, 6)),
    "expire-leases": Kind(faults.expire_leases, "peers", 6, (1, 5)),
    "restart-etcd": Kind(faults.restart_etcd, "peers", 5, (0, 2)),
    "compact": Kind(faults.compact, "peers", 14, (0, 0.5)),
    "flood": Kind(faults.flood, "peers", 6, (2, 5)),
    "cut-hand-over": Kind(partial(faults.hand_over_export, lose=Relay.cut), "exports", 3, (2, 4)),
    "silent-hand-over": Kind(
        partial(faults.hand_over_export, lose=Relay.silence), "exports", 3, (2, 4)
    ),
    "refuse-creates": Kind(
        partial(faults.refuse_writes, operation="CREATE"), "apiservers", 4, (2, 6)
    ),
    "refuse-updates": Kind(
        partial(faults.refuse_writes, operation="UPDATE"), "apiservers", 4, (2, 6)
    ),
    "throttle": Kind(faults.throttle, "apiservers", 6, (2, 8)),
    "drain": Kind(faults.drain, "apiservers", 6, (0, 3)),
    "declare-drain": Kind(faults.declare_drain, "apiservers", 4, (0.2, 3)),
    "cut-pods": Kind(faults.cut_pods, "apiservers", 6, (0.2, 3)),
    "limit-shares": Kind(faults.limit_shares, "apiservers", 4, (0.5, 3)),
    "block": Kind(faults.block, "apiservers", 3, (0, 2)),
    "restart-apiserver": Kind(faults.restart_apiserver, "apiservers", 5, (0, 2)),
    "change-aliases": Kind(edits.change_aliases, "imports", 6, (0.5, 4)),
    "change-tiers": Kind(edits.change_tiers, "imports", 6, (0.5, 4)),
    "make-global": Kind(edits.make_global, "imports", 4, (0, 2)),
    "change-exports-via": Kind(faults.change_exports_via, "leaders", 3, (0, 3)),
    "terminate-leader": Kind(faults.terminate_leader, "leaders", 6, (0, 2)),
    "kill-leader": Kind(faults.kill_leader, "leaders", 3, (0, 2)),
    "pause-leader": Kind(faults.freeze_leader, "leaders", 3, (0.5, 4)),
    "freeze-leader": Kind(faults.freeze_leader, "leaders", 2, (DURATION + 2, DURATION + 4)),
}


class Fault(NamedTuple):
    gap: float  # since the one before
    kind: str
    victim: str
    seconds: float


def victims(world):
    return {
        "links": {
            f"{name} to {other}": link
            for name, replica in world.replicas.items()
            for other, link in replica.links.items()
        },
        "peers": {name: s for name, s in world.sources.items() if name not in world.exported},
        "exports": world.exported,
        "apiservers": {f"apiserver of {name}": site for name, site in world.sites.items()},
        "imports": {f"imports of {name}": site for name, site in world.sites.items()},
        "leaders": {"leader of pair": world.sites["pair"]},
    }


def plan(world, seed, count, kinds, mean_gap):
    """Begins with one fault of each kind, so that a short run has them all."""
    rng = random.Random(seed)
    weights = [KINDS[kind].weight for kind in kinds]
    chosen = rng.sample(kinds, len(kinds)) + rng.choices(kinds, weights, k=count)
    return [
        Fault(
            rng.uniform(0, 2 * mean_gap),
            kind,
            rng.choice(list(victims(world)[KINDS[kind].victims])),
            rng.uniform(*KINDS[kind].seconds),
        )
        for kind in chosen[:count]
    ]
