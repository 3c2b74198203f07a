"""How `join` adds clusterset.local to a cluster's DNS."""

import pytest

from daemon.admin.mesh.join import corefile
from daemon.admin.mesh.join.facts import ConfigMap
from kube.types import ObjectMeta

ADDRESS = "10.96.0.11"
USUAL = ".:53 {\n\terrors  \n    health {\n       lameduck 5s\n    }\n    reload\n}\n"
BLOCK = """\
# Added by clustermesh-sync join.
clusterset.local:53 {
    forward . 10.96.0.11 {
        force_tcp
    }
    loadbalance
}
"""


def config(labels=None, **corefiles):
    meta = ObjectMeta(labels=labels or {})
    return {n.replace("_", "-"): ConfigMap(meta, {"Corefile": t}) for n, t in corefiles.items()}


def edits(maps, address=ADDRESS):
    return corefile.plan("east", maps, address)[0]


@pytest.mark.parametrize(
    "text", [USUAL, USUAL.rstrip(), USUAL.replace("\n", "\r\n"), f"# clusterset.local\n{USUAL}"]
)
def test_the_block_is_appended_once_and_the_rest_is_kept(text):
    ((name, key, new),) = edits(config(coredns=text))
    assert (name, key) == ("coredns", "Corefile")
    assert new in (text + BLOCK, f"{text}\n{BLOCK}")
    assert corefile.plan("east", config(coredns=new), ADDRESS) == ([], [])


def test_a_new_address_replaces_only_the_old_one():
    edited = USUAL + BLOCK.replace("    forward", "    log\n    forward") + "corp:53 {\n}\n"
    (edit,) = edits(config(coredns=edited), "10.96.0.12")
    assert edit.text == edited.replace(ADDRESS, "10.96.0.12")


@pytest.mark.parametrize("path", ["custom/*.server", "/etc/coredns/custom/*.server"])
def test_a_corefile_that_imports_coredns_custom_is_left_alone(path):
    maps = config(coredns=f"{USUAL}import {path}\n")
    assert edits(maps) == [("coredns-custom", "clusterset.server", BLOCK)]
    for key in ("clusterset.server", "theirs.server"):
        assert not edits(maps | {"coredns-custom": ConfigMap(ObjectMeta(), {key: BLOCK})})


def test_the_block_listens_where_the_root_block_does():
    local = "cluster.local:53 {\n    reload\n}\n.:8053 {\n    bind 169.254.20.10 10.96.0.10\n}\n"
    _, edit = edits(config(coredns=USUAL, node_local_dns=local))
    assert edit.config_map == "node-local-dns"
    assert "clusterset.local:8053 {\n    bind 169.254.20.10 10.96.0.10\n" in edit.text


@pytest.mark.parametrize(
    ("maps", "reason"),
    [
        ({}, "DNSByHand"),
        (config({"addonmanager.kubernetes.io/mode": "Reconcile"}, coredns=USUAL), "DNSByHand"),
        (config(coredns=f"{USUAL}Clusterset.local.:53 {{\n forward . 10.0.0.9\n}}"), "DNSTaken"),
    ],
)
def test_where_it_cannot_edit_it_says_what_to_add(maps, reason):
    changed, (remark,) = corefile.plan("east", maps, ADDRESS)
    assert (changed, remark.reason) == ([], reason)
    assert ADDRESS in remark.fix


def test_a_coredns_that_serves_the_zone_itself_needs_nothing():
    text = ".:53 {\n kubernetes cluster.local clusterset.local {\n  multicluster clusterset.local\n"
    assert corefile.plan("east", config(coredns=text), ADDRESS) == ([], [])
