"""The daemon with one bug, for the chaos run to catch: it does not wait for the sync marker."""

from unittest.mock import patch

from clustermesh.formats.keyspace import config_key
from tests.faults.harness.given_health import main

# The cluster config, which a peer writes before its records, passes for the marker.
with patch("clustermesh.read.health.marker_key", lambda cluster, *_: config_key(cluster)):
    main()
