"""A large record is decoded only where it changed, with the same result as a whole one."""

from hypothesis import given
from hypothesis import strategies as st

from clustermesh.formats import service_format
from tests.support.mesh.encoded import HTTP, decode_service, service_value

BULK = {f"10.1.0.{n}": HTTP for n in range(1, 251)}
VALUES = {
    "backends": [HTTP, {"dns": {"Port": 53}}, None, {"http": {"Port": 0}}],
    "hostnames": ["db-0", "db-1", None, "Not A Label"],
    "zones": [{"zone": "a"}, {"zone": "b", "forZones": [{"name": "a"}]}, None, 7],
}
addresses = st.sampled_from(["10.1.0.1", "10.1.0.2", "10.2.0.1", "::ffff:10.1.0.1", "127.0.0.1"])
edits = st.tuples(st.sampled_from([*VALUES]), addresses, st.none() | st.integers(0, 3))


def decode(fields, previous=None):
    return decode_service("east", ("shop", "cart"), service_value(**fields), previous)


@given(st.lists(st.lists(edits, max_size=2), max_size=8))
def test_any_history_of_edits_gives_what_a_first_reading_gives(rounds):
    fields = {"backends": dict(BULK), "hostnames": {}, "zones": {}}
    record = decode(fields)
    for changes in rounds:
        for field, address, choice in changes:
            if choice is None:
                fields[field].pop(address, None)
            else:
                fields[field][address] = VALUES[field][choice]
        record, whole = decode(fields, record), decode(fields)
        assert len(record.backends) == len(whole.backends)
        assert (set(record.backends), record.drops) == (set(whole.backends), whole.drops)
        assert decode(fields, record) == record


def test_one_changed_backend_is_the_only_one_decoded(monkeypatch):
    previous, seen, clean = decode({"backends": BULK}), [], service_format.clean_backends
    monkeypatch.setattr(
        service_format, "clean_backends", lambda *args: seen.extend(args[0]) or clean(*args)
    )
    record = decode({"backends": BULK | {"10.2.0.1": HTTP}}, previous)
    assert [claim.address for claim in seen] == ["10.2.0.1"]
    assert record.backends[:-1] == previous.backends
