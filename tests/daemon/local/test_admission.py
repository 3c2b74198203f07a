"""Which Peers are accepted."""

import ssl
from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding
from msgspec.structs import replace

from clustermesh.peers.authority import is_issued_by, issue, new_authority
from daemon.local.mesh.admission import Accepted, Refused, admit
from daemon.local.mesh.peer import ACCEPTED, Peer, PeerSpec, PeerStatus
from kube.mcs import DatedMeta
from kube.types import Condition

DAY = timedelta(days=1)
CAS = {name: new_authority(name, DAY) for name in ("east", "west", "north")}
OWN = Accepted("east", 1, authorities=(CAS["east"].certificate,))
WESTS_NAME = CAS["west"].certificate.subject.rfc4514_string().removeprefix("CN=")


def pem(name):
    return CAS[name].certificate_pem.decode()


def other_ca(common_name, old=b"", new=b""):
    """A CA with north's key and a DNS name, in PEM, with `new` for `old` in its DER."""
    model, key = CAS["north"]
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
    dates = model.not_valid_before_utc, model.not_valid_after_utc
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("abc")]), False)
    der = builder.sign(key, SHA256()).public_bytes(Encoding.DER)
    return ssl.DER_cert_to_PEM_cert(der.replace(old, new))


def peer(name, number, *, created="2026", accepted_at=None, generation=1, **changes):
    spec = PeerSpec(number, ("192.0.2.7:2379",), pem(name), (f"10.{number}.0.0/16",))
    accepted = (Condition(ACCEPTED, "True", observed_generation=accepted_at),)
    meta = DatedMeta(name, generation=generation, creation_timestamp=created)
    return Peer(meta, replace(spec, **changes), PeerStatus(conditions=accepted * bool(accepted_at)))


def reasons(*peers):
    verdicts = admit(peers, OWN).items()
    return {name: each.reason if isinstance(each, Refused) else "" for name, each in verdicts}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"cluster_id": 0}, "InvalidID"),
        ({"cluster_id": 1}, "IDClash"),
        ({"cluster_id": 2}, "IDClash"),
        ({"endpoints": ()}, "InvalidEndpoint"),
        ({"endpoints": ("http://192.0.2.7",)}, "InvalidEndpoint"),
        ({"endpoints": (" HTTPS://North.Example:2379/ ",)}, ""),
        ({"ca": "text"}, "InvalidCA"),
        ({"ca": pem("north") + CAS["north"].key_pem.decode()}, "InvalidCA"),
        ({"ca": issue(CAS["north"], "north", DAY).certificate_pem.decode()}, "InvalidCA"),
        ({"ca": pem("north").replace("\n", " \r\n  ")}, ""),
        ({"ca": pem("north") + pem("west")}, "CAClash"),
        ({"ca": pem("east")}, "CAClash"),
        ({"ca": other_ca("north")}, ""),
        ({"ca": other_ca(f" {WESTS_NAME}")}, "CAClash"),
        ({"ca": other_ca(f"{WESTS_NAME.upper()} ")}, "CAClash"),
        ({"ca": other_ca("north", b"\x82\3abc", b"\xa3\3abc")}, "InvalidCA"),  # an X.400 address
        ({"ca": other_ca("north", b"\x0c\5north", b"\3\5\0orth")}, "InvalidCA"),  # a bit string
        ({"pod_cidrs": ("10.2",)}, "InvalidPodCIDR"),
        ({"pod_cidrs": ("10.2.7.0/24",)}, "PodCIDRClash"),
        ({"pod_cidrs": ("10.1.7.0/24",)}, "PodCIDRClash"),
        ({"pod_cidrs": (" FD00:3::/64", "10.3.0.1/16")}, ""),
    ],
)
def test_a_bad_peer_is_refused_alone(changes, reason):
    found = reasons(peer("east", 1), peer("west", 2), peer("north", 3, created="2027", **changes))
    assert found == {"west": "", "north": reason}


def test_an_accepted_peer_wins_over_an_older_one_and_over_one_that_was_edited():
    west = peer("west", 2, created="2027", accepted_at=1)
    for north in (peer("north", 2), peer("north", 2, accepted_at=1, generation=2)):
        assert reasons(north, west) == {"west": "", "north": "IDClash"}
    edited = peer("west", 2, created="2027", accepted_at=1, generation=2)
    assert reasons(peer("north", 2), edited) == {"west": "", "north": "IDClash"}


@pytest.mark.parametrize("clash", [{"cluster_id": 2}, {"ca": pem("west")}])
def test_an_edit_of_an_accepted_peer_does_not_let_a_refused_one_win(clash):
    standing = admit([peer("north", 3), peer("west", 2)], OWN)
    north = peer("north", 3, generation=2, **clash)
    west = peer("west", 2, created="2027", accepted_at=1, generation=2)
    verdicts = admit([north, west], OWN, standing)
    assert verdicts["west"] == standing["west"]
    assert verdicts["north"].kept == standing["north"]


def test_a_certificate_is_known_by_its_issuers_key_and_not_by_its_name():
    posing = issue(CAS["north"], "west", DAY).certificate
    assert is_issued_by(posing, [CAS["north"].certificate])
    assert not is_issued_by(posing, [CAS["west"].certificate, CAS["east"].certificate])
