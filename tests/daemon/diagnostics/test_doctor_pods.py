"""What `doctor` makes of the verdicts that the daemon stores."""

import msgspec

from daemon.diagnostics.pod_networks import findings_in
from daemon.features.probes.memory import ConfigMap, Entry
from daemon.features.probes.verdict import Doubt
from daemon.imports.health import Reach
from daemon.runtime.findings import Severity
from kube.types import ObjectMeta


def test_only_an_unreachable_peer_fails_and_a_doubt_is_not_shown_as_reachable():
    entries = {
        "east": Entry(Reach.REACHABLE),
        "west": Entry(Reach.UNREACHABLE),
        "north": Entry(Reach.NEVER_ANSWERED),
        "south": Entry(Reach.REACHABLE, doubt=Doubt.OWN_CLUSTER),
    }
    data = {name: msgspec.json.encode(each).decode() for name, each in entries.items()}
    found = findings_in(ConfigMap(ObjectMeta("probes"), data=data | {"damaged": "{"}))
    assert {each.cluster: each.severity for each in found} == {
        "east": Severity.OK,
        "west": Severity.ERROR,
        "north": Severity.WARNING,
        "south": Severity.NOTE,
    }
