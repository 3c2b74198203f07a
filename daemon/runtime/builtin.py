"""`Feature` records for leader election and Events, which need permissions like any feature."""

from daemon.runtime.feature import Feature, Permission
from daemon.runtime.metrics import gauge
from daemon.runtime.supervisor import Supervisor
from kube.events import Recorder


def election(supervisor: Supervisor, lease: Permission | None, dry_run: bool) -> Feature:
    def failing() -> bool:
        return bool(supervisor.elector and supervisor.elector.error)

    return Feature(
        name="lease",
        permissions=[lease] if lease else [],
        collectors=[
            gauge("leader", "1 while we lead.", lambda: supervisor.leading() and not dry_run),
            gauge("lease_failing", "1 while the Lease cannot be used.", failing),
        ],
    )


def events(recorder: Recorder) -> Feature:
    return Feature(
        name="events",
        leader_tasks={"events": recorder.run},
        permissions=[Permission("", "events", ("create", "patch"))],
        when_off="no Events are recorded",
    )
