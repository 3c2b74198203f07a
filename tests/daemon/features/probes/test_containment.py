"""No test, lab or benchmark probes an address from a record on this machine's own network."""

import os
import re
import subprocess

import yaml

from lab.host.process import NO_PROBES, Process, output_of
from tests.support.clients import command
from tests.support.paths import ROOT

((VARIABLE, OFF),) = NO_PROBES.items()
# These run in network namespaces without a route out.
IN_NAMESPACES = (
    "tests/nodes/",
    "lab/nodes/",
    "bench/scenarios/mesh/probes.py",
    "bench/scenarios/mesh/at_rest.py",
)
# These give the daemon no address, replace the function that dials, or start no daemon.
WITHOUT_DIALLING = (
    "tests/ship/test_monitoring.py",
    "tests/daemon/diagnostics/test_doctor_command.py",
    "tests/daemon/features/probes/",
)


async def test_every_child_of_the_lab_and_of_the_tests_has_probes_off(tmp_path, monkeypatch):
    assert os.environ[VARIABLE] == OFF
    monkeypatch.setenv(VARIABLE, "true")
    async with Process("env", ["env"], tmp_path / "log") as process:
        await process.wait()
    for printed in process.output(), await output_of("bash", "-c", "env"):
        assert f"{VARIABLE}={OFF}" in printed.splitlines()


async def test_that_variable_is_the_one_of_the_flag():
    ran = await command("run", "--cluster-name=east", env={VARIABLE: "perhaps"})
    assert (ran.status, "--probe-peers" in ran.err) == (2, True)


def test_every_daemon_of_the_compose_lab_has_probes_off():
    services = yaml.safe_load((ROOT / "compose/compose.yaml").read_text())["services"].values()
    daemons = [each for each in services if each.get("image", "").endswith("-sync")]
    assert daemons
    assert {each["environment"][VARIABLE] for each in daemons} == {OFF}


def test_the_container_tests_give_their_pods_the_same_setting():
    assert "| NO_PROBES" in (ROOT / "tests/ship/containers/kubelet.py").read_text()


def test_nothing_else_turns_probes_on_or_runs_a_daemon_in_its_own_process():
    turns_on = re.compile(r"--probe-peers|PROBE_PEERS\W+true|probe_peers=True|\bapp\.run\(")
    folders = "tests", "lab", "bench", "compose", ".ci", "Makefile"
    files = subprocess.check_output(["git", "ls-files", *folders], cwd=ROOT, text=True).splitlines()
    found = [
        name
        for name in files
        if not name.startswith(IN_NAMESPACES + WITHOUT_DIALLING)
        and turns_on.search((ROOT / name).read_text(errors="replace"))
    ]
    assert found == []
