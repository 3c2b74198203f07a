"""Which entries of the config directory are peers, and when it proves that a peer is gone."""

import errno
import os
from pathlib import Path

import pytest

from clustermesh.peers.config_dir import ConfigDir
from clustermesh.peers.etcd_config import EtcdConfig
from lab.servers.peer_files import ConfigDirectory

FILE = b"endpoints: [https://a:1]\n"
CERTIFICATE = b"-----BEGIN CERTIFICATE-----\n"


@pytest.fixture
def directory(tmp_path):
    return ConfigDir(tmp_path, "local")


def write(directory, files):
    ConfigDirectory(directory.path).update(files)


def test_only_peers_files_count(directory):
    strays = {"east.crt": CERTIFICATE, "key": CERTIFICATE, "README.md": b"x", ".east.swp": FILE}
    write(directory, {"east": FILE, "local": FILE, **strays})
    (directory.path / "folder").mkdir()
    os.mkfifo(directory.path / "pipe")
    scan = directory.list_peers()
    assert (list(scan.peers), scan.warnings, scan.complete) == (["east"], (), True)


@pytest.mark.parametrize("name", ["east.yaml", "East", "a" * 33, "east~", "new\nline"])
def test_a_config_under_a_bad_name_is_pointed_out(directory, name):
    write(directory, {"west": FILE, name: FILE})
    scan = directory.list_peers()
    (warning,) = scan.warnings
    assert list(scan.peers) == ["west"]
    assert "name the file after its cluster" in warning
    assert warning.isprintable()


@pytest.mark.parametrize("content", [b"", b"endpoint: a", b"endpoints: ["])
def test_a_broken_file_is_still_a_peer_and_its_error_names_it(directory, content):
    write(directory, {"east": content, "west": FILE})
    peers = directory.list_peers().peers
    assert peers["east"].startswith(f"{directory.path}/east: ")
    assert isinstance(peers["west"], EtcdConfig)


def test_a_dangling_link_is_a_broken_peer(directory):
    (directory.path / "east").symlink_to("nowhere")
    assert directory.list_peers().peers == {
        "east": f"{directory.path}/east: No such file or directory"
    }


@pytest.mark.parametrize("files", [None, {}, {"local": FILE}, {"east": b"?"}])
def test_a_directory_without_a_good_peer_proves_nothing(tmp_path, files):
    directory = ConfigDir(tmp_path / "mesh", "local")
    if files is not None:
        write(directory, files)
    scan = directory.list_peers()
    assert not scan.complete
    assert scan.peers or "--clustermesh-config" in scan.warnings[0]


@pytest.mark.parametrize("secret_volume", [False, True])
def test_a_change_of_the_same_size_is_seen_and_an_unchanged_file_is_not_parsed_again(
    directory, secret_volume
):
    files = ConfigDirectory(directory.path, secret_volume=secret_volume)
    files.update({"east": FILE})
    assert directory.list_peers().peers["east"] is directory.list_peers().peers["east"]
    files.update({"east": FILE.replace(b":1", b":2")})
    assert directory.list_peers().peers["east"].targets[0].port == 2


def test_clusters_past_the_limit_are_refused_by_name(directory):
    for number in range(512):
        (directory.path / f"c{number:03}").write_bytes(FILE)
    refused = [
        config for config in directory.list_peers().peers.values() if isinstance(config, str)
    ]
    assert refused == [f"{directory.path}/c511: a mesh has at most 511 clusters"]


def test_a_peers_file_overwritten_with_a_certificate_is_broken_not_gone(directory):
    write(directory, {"east": FILE, "west": FILE})
    directory.list_peers()
    write(directory, {"east": CERTIFICATE})
    for _ in range(2):
        assert "no longer holds" in directory.list_peers().peers["east"]
    assert "east" in ConfigDir(directory.path, "local").list_peers().names


def test_a_file_that_could_not_be_opened_is_tried_again(directory, monkeypatch):
    def exhausted(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    write(directory, {"east": FILE})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", exhausted)
        assert "Too many open files" in directory.list_peers().peers["east"]
    assert isinstance(directory.list_peers().peers["east"], EtcdConfig)
