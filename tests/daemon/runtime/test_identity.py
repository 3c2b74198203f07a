"""A process counts another as ended only with proof."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pytest

from daemon.runtime.identity import host_of, is_predecessor, new_identity

JOB = "lease"
_HOLD = f"""
from daemon.runtime.identity import new_identity
print(new_identity({JOB!r}), flush=True)
input()
"""


@pytest.fixture(autouse=True)
def pod(monkeypatch):
    monkeypatch.setenv("POD_UID", str(uuid4()))


@contextmanager
def other_process():
    """Yields a process with our variables, and its identity. Then it is killed."""
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", _HOLD], stdin=pipe, stdout=pipe) as process:
        try:
            yield process, process.stdout.readline().decode().strip()
        finally:
            process.kill()


def test_a_process_that_only_froze_is_no_predecessor_until_it_is_killed():
    with other_process() as (process, holder):
        process.send_signal(signal.SIGSTOP)
        beside = new_identity(JOB)
        assert not is_predecessor(holder, of=beside)
    after = new_identity(JOB)
    assert is_predecessor(holder, of=after)
    assert not is_predecessor(beside, of=after)
    assert not is_predecessor(after, of=after)


@pytest.mark.parametrize("other", ["Pod", "job", "machine", "network"])
def test_the_same_variables_prove_nothing_elsewhere(other, monkeypatch):
    holder = new_identity(JOB)
    with monkeypatch.context() as elsewhere:
        if other == "Pod":
            elsewhere.setenv("POD_UID", str(uuid4()))
        elif other == "machine":
            elsewhere.setattr(Path, "read_text", lambda _: "another boot")
        elif other == "network":
            elsewhere.setattr(Path, "stat", lambda _: os.stat_result([1] * 10))
        us = new_identity("another" if other == "job" else JOB)
    assert len(us) == len(holder)  # Both have a mark.
    assert not is_predecessor(holder, of=us)


def test_outside_a_pod_no_process_is_a_predecessor(monkeypatch):
    monkeypatch.delenv("POD_UID")
    with other_process() as (_, holder):
        pass
    assert not is_predecessor(holder, of=new_identity(JOB))


@pytest.mark.parametrize("job", ["", JOB])
def test_the_pods_name_is_all_before_the_last_underscore_as_releases_expect(job, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "sync-5f-x2")
    us = new_identity(job)
    assert us.rpartition("_")[0] == host_of(us) == "sync-5f-x2"
    assert not is_predecessor("sync-5f-x2_0a1b2c3d", of=us)
