import os
import ssl
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from lab.host.files import scratch_directory
from lab.pki import Authority
from lab.servers.peer_files import ConfigDirectory


def handshake(server, ca, hostname):
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(server.cert, server.key)
    dialling = ssl.create_default_context(cafile=ca)
    dialling.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = dialling.wrap_bio(down, up, server_hostname=hostname)
    for end in (client, serving.wrap_bio(up, down, server_side=True)):
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    client.do_handshake()


def test_certificates_pass_strict_verification_for_their_names_and_dates(tmp_path):
    authority = Authority(tmp_path)
    good = authority.issue("good", hosts=["*.mesh.cilium.io", "::1"])
    handshake(good, authority.ca, "east.mesh.cilium.io")
    handshake(good, authority.ca, "::1")
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        handshake(good, authority.ca, "127.0.0.1")
    old = authority.issue("old", hosts=["::1"], expires_in=timedelta(days=-1))
    with pytest.raises(ssl.SSLCertVerificationError, match="expired"):
        handshake(old, authority.ca, "::1")


def test_a_rotated_authority_trusts_old_certificates_only_if_asked(tmp_path):
    before = Authority(tmp_path).issue("before", hosts=["::1"])
    authority = Authority(tmp_path)
    authority.rotate(trust_old=True)
    handshake(before, authority.ca, "::1")
    handshake(authority.issue("after", hosts=["::1"]), authority.ca, "::1")
    authority.rotate()
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(before, authority.ca, "::1")


def test_a_secret_volume_changes_without_touching_the_visible_names(tmp_path):
    identity = Authority(tmp_path / "pki").issue("remote")
    config = ConfigDirectory(tmp_path / "config", secret_volume=True)
    config.add("east", ["https://old:1"], identity)
    config.add("west", ["https://west:1"], identity)
    link = (config.path / "east").lstat()

    config.add("east", ["https://new:1"], identity, {"new": ["127.0.0.1"]})
    config.remove("west")

    assert (config.path / "east").lstat().st_ino == link.st_ino
    document = yaml.safe_load((config.path / "east").read_text())
    assert document["cilium-host-aliases"] == [{"hostname": "new", "ips": ["127.0.0.1"]}]
    assert Path(document["key-file"]).read_bytes() == identity.key.read_bytes()
    assert not list(config.path.glob("**/west*"))
    assert len(list(config.path.glob("..*"))) == 2


def test_only_abandoned_scratch_directories_are_swept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch_directory() as used:
        abandoned = used.with_name(used.name + "-abandoned")
        abandoned.mkdir()
        for path in (used, abandoned):
            os.utime(path, (0, 0))
        with scratch_directory():
            assert (used.exists(), abandoned.exists()) == (True, False)
    assert not list(tmp_path.iterdir())
