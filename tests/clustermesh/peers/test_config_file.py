"""A peer's file, as Cilium's chart writes it and as people save it."""

import re
from pathlib import Path

import pytest

from clustermesh.peers.config_file import ConfigError, parse_config
from clustermesh.peers.etcd_config import EtcdConfig, Target
from clustermesh.peers.tls import Credentials

FILE = """\
endpoints:
- https://east.mesh.cilium.io:32379
trusted-ca-file: /mesh/ca.crt
key-file: /mesh/client.key
cert-file: /mesh/client.crt
cilium-host-aliases:
- hostname: east.mesh.cilium.io
  ips:
    - 192.0.2.10
    - 2001:db8::1
"""
URL = "https://east.mesh.cilium.io:32379"
EXPECTED = EtcdConfig(
    tuple(Target("east.mesh.cilium.io", 32379, True, ip) for ip in ("192.0.2.10", "2001:db8::1")),
    Credentials(*(Path("/mesh", name) for name in ("client.crt", "client.key", "ca.crt"))),
)
SPELLINGS = {
    "the chart's": FILE,
    "CRLF": FILE.replace("\n", "\r\n"),
    "CR": FILE.replace("\n", "\r"),
    "BOM": FILE.encode("utf-8-sig"),
    "UTF-16": FILE.encode("utf-16"),
    "UTF-16 with no-break spaces": FILE.replace(" ", "\N{NO-BREAK SPACE}").encode("utf-16"),
    "UTF-16 with the bytes of a UTF-8 no-break space": f"# 스토리지\n{FILE}".encode("utf-16"),
    "Latin-1 comment": f"# Zürich\n{FILE}".encode("latin-1"),
    "BOM, CRLF and spaces": f"# Zürich\n{FILE}".replace("\n", " \r\n").encode("utf-8-sig"),
    "comments": "# east\n" + FILE.replace("\n", "  # why\n"),
    "double quotes": re.sub(r"(/mesh.*|https.*)", r'"\1"', FILE),
    "single quotes": re.sub(r"(/mesh.*|https.*)", r"'\1'", FILE),
    "trailing spaces": FILE.replace("\n", "  \n \n"),
    "no last newline": FILE.rstrip(),
    "document markers": f"---\n{FILE}---\n",
    "indented": "".join(f"    {line}" for line in FILE.splitlines(keepends=True)),
    "no-break spaces": FILE.replace(" ", "\N{NO-BREAK SPACE}"),
    "relative paths": FILE.replace("/mesh/", "./"),
    "no scheme": FILE.replace("https://", ""),
    "capitals and a slash": FILE.replace(URL, URL.upper() + "/"),
    "no list": FILE.replace("endpoints:\n-", "endpoints:"),
    "an endpoint twice": FILE.replace(f"\n- {URL}", f" [{URL}, {URL}]"),
    "ca-file": FILE.replace("trusted-ca-file", "ca-file"),
    "etcd's other fields": FILE + "dial-timeout: 5\ninsecure-skip-tls-verify: false\n",
}


def parse(content):
    return parse_config(content if isinstance(content, bytes) else content.encode(), Path("/mesh"))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_config(spelling):
    assert parse(SPELLINGS[spelling]) == EXPECTED


@pytest.mark.parametrize(
    ("endpoints", "expected"),
    [
        ("[etcd]", ["http://etcd:2379"]),
        ("['https://[::1]:1', http://10.0.0.1]", ["http://10.0.0.1:2379", "https://[::1]:1"]),
        ("b:1, a:2", ["http://a:2", "http://b:1"]),
    ],
)
def test_the_port_and_scheme_have_defaults(endpoints, expected):
    assert [str(target) for target in parse(f"endpoints: {endpoints}").targets] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it has no endpoints"),
        ("endpoints:\n", "it has no endpoints"),
        (URL, "expected one YAML mapping"),
        (f"{FILE}---\n{FILE}", "expected one YAML mapping"),
        (FILE.replace("    - 192", "\t- 192"), "line 9.*indent with spaces"),
        ("endpoints: [a", "invalid YAML on line 1"),
        (b"endpoints: \x00", "not a text file"),
        (f"```yaml\n{FILE}```\n", "invalid YAML on line 1"),
        ("endpoints: [{a: b}]", "must be plain text"),
        (FILE.replace("32379", "99999"), "is not of the form https://HOST:PORT"),
        ("endpoints: 2379", "endpoint '2379' is not of the form"),
        ("endpoints: ['https://192.0.2:2379']", "is not of the form"),
        (FILE.replace("https", "unix"), "endpoint 'unix://"),
        (FILE.replace("https://", "https://user:hunter2@"), r"^(?!.*hunter2).*password"),
        ("endpoints: ['https://[fe80::1%\u202e]']", "is not of the form"),
        (FILE.replace("key-file", "keyfile"), "cert-file and key-file go together"),
        (FILE + "insecure-skip-tls-verify: True", "set trusted-ca-file instead"),
        (FILE.replace("192.0.2.10", "east"), "'east' is not an IP address"),
        (FILE.replace("ips:", "ip:"), "needs a hostname and at least one IP"),
        (FILE + "- {hostname: east.mesh.cilium.io, ips: ['::1']}", "twice"),
        (FILE + "#" * 70_000, "larger than 64 KiB"),
    ],
    ids=lambda each: ascii(each[-24:]),
)
def test_a_broken_file_is_refused_with_its_cause(content, message):
    with pytest.raises(ConfigError, match=message):
        parse(content)


@pytest.mark.parametrize("endpoint", ["unix:///run/etcd:0", " UNIX:///run/etcd:0", "unix://etcd:0"])
def test_only_the_exporters_own_file_may_name_a_socket(endpoint):
    content = f"endpoints: ['{endpoint}']".encode()
    (target,) = parse_config(content, Path("/run"), allow_socket=True).targets
    assert target == Target.of_socket("/run/etcd:0")
    assert str(target) == "unix:///run/etcd:0"
    with pytest.raises(ConfigError, match="not of the form https://HOST:PORT"):
        parse_config(content, Path("/run"))


@pytest.mark.parametrize("path", ["", "/" + "x" * 107, "/a\\0b"])
def test_a_socket_needs_a_path_that_linux_accepts(path):
    with pytest.raises(ConfigError, match="not of the form unix:///PATH"):
        parse_config(f'endpoints: ["unix://{path}"]'.encode(), Path("/run"), allow_socket=True)
