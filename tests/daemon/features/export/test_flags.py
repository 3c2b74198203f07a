"""A bad command line ends `export` with its cause and its fix."""

import subprocess

import pytest

from lab.servers.daemons import PROGRAM


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--cluster-id=0", "--cluster-id must be 1 to 255"),
        ("--cluster-id=256", "to 511 with --max-connected-clusters=511"),
        ("--max-connected-clusters=300", "must be 255 or 511"),
        ("--kvstore-lease-ttl=1s", "between 5s and 24h"),
        ("--heartbeat-period=2m", "less than Cilium's limit"),
        ("--write-export-status", "needs --clustermesh-enable-mcs-api"),
        ("--mesh-endpoints=192.0.2.1:2379", "--mesh-endpoints needs --mesh"),
        ("--mesh-endpoints=http://192.0.2.1", "leave out http://"),
        ("--etcd-compaction-period=0s", "100ms or more"),
        ("--format=json", "'services', 'endpointslices', 'both'"),
        ("--log-level=info", "absent.yaml: No such file or directory"),
    ],
)
def test_a_bad_flag_is_named(tmp_path, flag, message):
    required = ["--cluster-name=east", "--cluster-id=7", f"--etcd-config={tmp_path}/absent.yaml"]
    result = subprocess.run([*PROGRAM, "export", *required, flag], capture_output=True, text=True)
    assert result.returncode == 2
    assert message in result.stderr
