"""Properties of the address book and the picker, under any order of arrivals and departures."""

from ipaddress import ip_network

from hypothesis import given
from hypothesis import strategies as st

from daemon.features.mcs.addresses.book import NO_PEER, AddressBook
from daemon.features.mcs.addresses.picker import Picker, Request
from daemon.features.mcs.addresses.ranges import NoAddressError, Ranges

ORDINARY, NAMED = ip_network("10.96.0.0/28"), ip_network("10.200.0.0/29")
PERIOD, FOUR = 600, ["IPv4"]
STEPS = st.lists(
    st.tuples(
        st.sampled_from(["export"] * 4 + ["unexport", "lose service", "own service", "wait"]),
        st.integers(0, 15),
    ),
    min_size=30,
    max_size=120,
)


class Cluster:
    """The Services of a cluster, and what a client may still believe of each address."""

    def __init__(self, named):
        self.book, self.now = AddressBook(), 0
        ranges = Ranges(["set"], [NAMED], []) if named else Ranges([], [], [])
        self.picker = Picker(self.book, ranges, [ORDINARY])
        self.network = NAMED if named else ORDINARY
        self.services, self.exported = {}, set()
        self.meanings = {}  # by address: the import, and when it last had an export

    def export(self, name, peer):
        self.exported.add(name)
        if name in self.services:
            return
        owed = [ip for ip, (owner, _) in self.meanings.items() if owner == name]
        try:
            claim = self.picker.pick(request(name, self.is_free), [peer])
        except NoAddressError:
            assert not owed
            return
        (address,) = claim.addresses
        assert owed in ([], [address])
        assert self.meanings.get(address, (name,))[0] == name
        self.book.claim(name, claim.addresses, peer)
        self.add_service(name, address)
        self.meanings[address] = name, self.now
        if not owed:
            self.check_room(peer)

    def check_room(self, peer):
        hosts = {str(each) for each in self.network.hosts()}
        if self.network == ORDINARY:
            assert len(hosts - {*self.meanings, *self.services.values()}) >= len(hosts) / 4
        if peer != NO_PEER:
            own = [name for name, _ in self.meanings.values() if peer_of(name) == peer]
            assert len(own) < len(hosts)

    def is_free(self, address):
        return address not in self.services.values()

    def add_service(self, name, address):
        self.services[name] = address
        self.book.record_service(name, (), (address,))

    def lose_service(self, name):
        if name in self.services:
            self.book.record_service(name, (self.services.pop(name),), ())

    def add_own_service(self, name):
        free = (str(ip) for ip in ORDINARY.hosts() if str(ip) not in self.book.owners)
        if name not in self.services and (address := next(filter(self.is_free, free), None)):
            self.add_service(name, address)

    def wait(self, seconds):
        for address, (name, _) in self.meanings.items():
            if name in self.exported:
                self.meanings[address] = name, self.now + seconds
        self.now += seconds
        self.meanings = {ip: m for ip, m in self.meanings.items() if self.now < m[1] + PERIOD}
        for name in self.book.claims.keys() - self.exported:
            self.book.retire(name, self.now, PERIOD)


def request(name, is_free):
    return Request(name, FOUR, FOUR, "", is_free, lambda _: False)


def peer_of(name):
    return ("east", "east", "west", NO_PEER)[int(name[1]) % 4]


@given(STEPS, st.booleans())
def test_an_address_returns_to_its_import_and_goes_to_no_other_meanwhile(steps, named):
    cluster = Cluster(named)
    for step, number in steps:
        name = "shop", str(number)
        if step == "export":
            cluster.export(name, peer_of(name))
        elif step == "unexport":
            cluster.exported.discard(name)
            cluster.lose_service(name)
            cluster.book.retire(name, cluster.now, PERIOD)
        elif step == "lose service":
            cluster.lose_service(name)
        elif step == "own service":
            cluster.add_own_service(("own", str(number % 3)))
        else:
            cluster.wait(number * 50)
        assert cluster.book.owners == {ip: name for ip, (name, _) in cluster.meanings.items()}


def test_imports_leave_the_low_addresses_of_the_ordinary_range_to_fixed_services():
    book = AddressBook()
    picker = Picker(book, Ranges([], [], []), [ip_network("10.96.0.0/24")])
    for number in range(190):
        name = "shop", str(number)
        book.claim(name, picker.pick(request(name, bool), [NO_PEER]).addresses, NO_PEER)
    assert min(int(address.split(".")[-1]) for address in book.owners) > 16
