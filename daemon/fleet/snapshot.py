"""Builds a `Fleet` from what the clusters have said."""

from collections.abc import Sequence

from daemon.fleet.clusters import clusters_of, expiries_of, is_skipped, links_of
from daemon.fleet.model import Answer, Fleet
from daemon.fleet.problems import problems_of
from daemon.fleet.services import ServiceTable


def fleet_of(answers: Sequence[Answer], table: ServiceTable) -> Fleet:
    """The fleet, without its recent changes."""
    clusters = clusters_of(answers)
    links = links_of(clusters)
    return Fleet(
        clusters,
        links,
        table.rows(),
        problems_of(clusters, links.values(), table.troubles),
        expiries=expiries_of(clusters),
        skipped=[each.context for each in answers if is_skipped(each)],
    )
