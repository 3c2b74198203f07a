"""Decides how the cluster's DNS comes to forward clusterset.local to our server. No I/O.

Our server block is appended, under a comment by which a later run finds it. No other byte changes.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from daemon.admin.mesh.join.facts import ConfigMap
from daemon.runtime.findings import Finding, warning

SERVICE = "clustermesh-sync-dns"
CONFIG_MAPS = (_COREDNS, _CUSTOM, _NODE_LOCAL) = ("coredns", "coredns-custom", "node-local-dns")

_CUSTOM_KEY = "clusterset.server"
_MARK = "# Added by clustermesh-sync join."
_OUR_ADDRESS = re.compile(rf"({re.escape(_MARK)}\s+clusterset\.local[^{{]*{{[^}}]*?forward \. )\S+")
_ZONE = re.compile(r"(?<![\w.-])(?:svc\.)?clusterset\.local\b", re.IGNORECASE)
# The block that serves every other name, up to the next brace at the start of a line.
_ROOT = re.compile(r"^(?:dns://)?\.(?::(\d+))?\s*\{(.*?)(?:^\}|\Z)", re.MULTILINE | re.DOTALL)
_IMPORTS_CUSTOM = re.compile(r"^\s*import\s+\S*custom/\*\.server", re.MULTILINE)


class Edit(NamedTuple):
    """The new text of one key, in a ConfigMap of kube-system."""

    config_map: str
    key: str
    text: str


def serves_zone_itself(config: Mapping[str, ConfigMap]) -> bool:
    """Whether CoreDNS answers for the zone with its own multicluster support."""
    return bool(re.search(r"^\s*multicluster\b", _code(_corefile(config, _COREDNS)), re.MULTILINE))


def plan(
    context: str, config: Mapping[str, ConfigMap], address: str
) -> tuple[list[Edit], list[Finding]]:
    """The edits that forward the zone to `address`, and what is left for the user to do."""
    if serves_zone_itself(config):
        return [], []
    edits, remarks = [], []
    main = _corefile(config, _COREDNS)
    custom = config[_CUSTOM].data if _CUSTOM in config else {}
    # Each server: its Corefile, the file that is to have our block, and its other files.
    servers = []
    if _IMPORTS_CUSTOM.search(main) and _MARK not in main:  # AKS and k3s undo other edits
        servers.append((main, Edit(_CUSTOM, _CUSTOM_KEY, custom.get(_CUSTOM_KEY, "")), custom))
    elif main and not _is_reconciled(config[_COREDNS]):
        servers.append((main, Edit(_COREDNS, "Corefile", main), {}))
    elif address not in _code(main).split():
        remarks.append(_by_hand(context, address))
    if local := _corefile(config, _NODE_LOCAL):
        servers.append((local, Edit(_NODE_LOCAL, "Corefile", local), {}))
    for corefile, file, others in servers:
        everything = _code("\n".join((corefile, *others.values())))
        if _OUR_ADDRESS.search(file.text):
            text = _OUR_ADDRESS.sub(lambda found: found[1] + address, file.text)
        elif _ZONE.search(everything):  # a second block for the zone would stop CoreDNS
            text = file.text
            if address not in everything.split():
                remarks.append(_foreign(context, file.config_map, address))
        else:
            gap = "\n" if file.text and not file.text.endswith("\n") else ""
            text = f"{file.text}{gap}{_MARK}\n{block(address, corefile)}"
        if text != file.text:
            edits.append(file._replace(text=text))
            if not re.search(r"^\s*reload\b", _code(corefile), re.MULTILINE):
                message = f"the Corefile for {file.config_map} has no `reload`"
                fix = "Restart the Pods that use it, if clusterset.local does not resolve."
                remarks.append(warning(context, "NoReload", message, fix))
    return edits, remarks


def block(address: str, corefile: str = "") -> str:
    """Our server block. It listens where the Corefile's root block does."""
    root = _ROOT.search(_code(corefile))
    port, body = (root[1], root[2]) if root else (None, "")
    binds = [f"    {line.strip()}" for line in re.findall(r"^\s*bind\s[^{\n]*", body, re.MULTILINE)]
    forward = (f"    forward . {address} {{", "        force_tcp", "    }", "    loadbalance")
    return "\n".join((f"clusterset.local:{port or 53} {{", *binds, *forward, "}\n"))


def _corefile(config: Mapping[str, ConfigMap], name: str) -> str:
    return config[name].data.get("Corefile", "") if name in config else ""


def _code(text: str) -> str:
    return re.sub(r"#.*", "", text)


def _is_reconciled(config_map: ConfigMap) -> bool:
    return config_map.metadata.labels.get("addonmanager.kubernetes.io/mode") == "Reconcile"


def _by_hand(context: str, address: str) -> Finding:
    lines = "".join(f"\n    {line}" for line in block(address).splitlines())
    fix = (
        f"Unless you have done so, forward the zone to {address}. In a Corefile:{lines}\n"
        "For kube-dns, in its ConfigMap:\n"
        f'    stubDomains: \'{{"clusterset.local": ["{address}"]}}\''
        "\nOn OpenShift, add it to spec.servers of dns.operator/default."
    )
    message = "join finds no Corefile that it may edit, so clusterset.local may not resolve"
    return warning(context, "DNSByHand", message, fix)


def _foreign(context: str, config_map: str, address: str) -> Finding:
    message = f"the DNS config for {config_map} already has clusterset.local, and is left as it is"
    return warning(context, "DNSTaken", message, f"Check that it leads to {address}.")
