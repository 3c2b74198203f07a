"""Where a node's cgroups go, on trees of plain folders laid out as the kernel's are."""

import pytest

from lab.errors import LabError
from lab.nodes.cgroups import Hierarchy, hierarchies


def placed(tmp_path, membership, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "membership").write_text(membership)
    return hierarchies(tmp_path, tmp_path / "membership")


def test_in_version_1_they_go_below_our_own_group_of_each_mounted_hierarchy(tmp_path):
    membership = "4:rdma:/\n3:cpu,cpuacct:/job\n2:memory:/hidden\n1:name=systemd:/\n0::/\n"
    files = dict.fromkeys(("cpu,cpuacct/job/tasks", "memory/tasks", "systemd/tasks"), "")
    assert placed(tmp_path, membership, files) == [
        Hierarchy(tmp_path / "cpu,cpuacct", "cpu,cpuacct", tmp_path / "cpu,cpuacct/job"),
        Hierarchy(tmp_path / "memory", "memory", tmp_path / "memory"),
        Hierarchy(tmp_path / "systemd", "name=systemd", tmp_path / "systemd"),
    ]


def test_in_version_2_they_go_below_the_nearest_group_that_hands_down_enough(tmp_path):
    files = {
        "cgroup.controllers": "cpu io memory pids",
        "cgroup.subtree_control": "cpu io memory pids",
        "user.slice/cgroup.subtree_control": "cpu memory pids",
        "user.slice/user-0.slice/cgroup.subtree_control": "memory pids",
        "user.slice/user-0.slice/session.scope/cgroup.subtree_control": "",
    }
    found = placed(tmp_path, "0::/user.slice/user-0.slice/session.scope\n", files)
    assert found == [Hierarchy(tmp_path, "", tmp_path / "user.slice")]


def test_in_version_2_without_such_a_group_the_fix_is_named(tmp_path):
    files = {"cgroup.controllers": "cpu memory pids", "cgroup.subtree_control": "memory"}
    with pytest.raises(LabError, match=r"echo \+cpu \+memory \+pids"):
        placed(tmp_path, "0::/\n", files)
