"""How a skewed clock is told from a wrong CA, against a real listener."""

from datetime import timedelta

import pytest

from clustermesh.listener.server import Listener
from clustermesh.peers import authority
from clustermesh.peers.authority import SERVER_NAME, issue, new_authority
from clustermesh.peers.etcd_config import Target
from clustermesh.read.store.view import Cause
from daemon.local.mesh.handshake import shake_hands
from lab.host.ports import LOOPBACK, free_port
from lab.waiting import background

HOUR = timedelta(hours=1)
# How long ago each kind of certificate starts, and how long it has left.
LIVES = {"valid": (HOUR, HOUR), "early": (-HOUR, 2 * HOUR), "late": (2 * HOUR, -HOUR)}


@pytest.mark.parametrize(
    ("ours", "theirs", "cause", "text"),
    [
        ("valid", "early", Cause.NOT_YET_VALID, "by our clock"),
        ("valid", "late", Cause.EXPIRED, "by our clock"),
        ("early", "valid", Cause.NOT_YET_VALID, "our certificate is not valid yet"),
        ("late", "valid", Cause.EXPIRED, "our certificate has expired"),
    ],
)
async def test_it_says_whose_clock_refuses_whose_certificate(
    tmp_path, monkeypatch, ours, theirs, cause, text
):
    east, west, port = new_authority("east", HOUR), new_authority("west", HOUR), free_port()

    def certificate(signer, life):
        monkeypatch.setattr(authority, "CLOCK_SKEW", LIVES[life][0])
        return issue(signer, "any", LIVES[life][1])

    client, server = certificate(east, ours), certificate(west, theirs)
    listener = Listener(tmp_path / "absent", lambda: server)
    listener.set_peers({"east": [east.certificate]})
    listener.set_serving(True)
    async with background(listener.run(LOOPBACK, port)):
        await listener.listening.wait()
        target = Target(SERVER_NAME, port, True, LOOPBACK)
        pems = client.certificate_pem, client.key_pem
        problem = await shake_hands(target, [west.certificate], 30, *pems)
    assert (problem.cause, text in problem.message) == (cause, True)
