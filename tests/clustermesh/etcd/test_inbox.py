"""The bounded buffer between a watch and its reader."""

from types import SimpleNamespace

import pytest

from clustermesh.etcd import Event, FellBehindError, Inbox
from clustermesh.etcd.inbox import MAX_BYTES


def event(key, value=None, lease=0):
    return Event(SimpleNamespace(key=key, value=value or b"", lease=lease), value is None)


async def test_joining_keeps_the_latest_value_and_the_lease_of_each_deleted_one():
    inbox = Inbox(None, join=True)
    inbox.deliver([event(b"a", b"1", 1), event(b"b", b"1"), event(b"a", b"2", 2), event(b"a")])
    inbox.deliver([event(b"a", b"3", 3), event(b"a", b"4", 4)])
    assert await inbox.take(None) == [
        event(b"b", b"1"),
        event(b"a", b"", 2),
        event(b"a"),
        event(b"a", b"4", 4),
    ]


async def test_one_key_never_overflows_an_inbox_but_many_do():
    closed, value = [], bytes(MAX_BYTES // 4)
    inbox = Inbox(SimpleNamespace(close=closed.append), join=True)
    inbox.deliver(event(b"a", value) for _ in range(10))
    assert len(await inbox.take(None)) == 1
    inbox.deliver(event(b"%d" % n, value) for n in range(4))
    with pytest.raises(FellBehindError):
        await inbox.take(None)
    assert closed == [inbox]
