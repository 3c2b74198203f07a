"""A table that takes one key at a time, without an event loop."""

from clustermesh.formats.service_format import service_steps
from clustermesh.formats.steps import finish
from clustermesh.read.store import table


class Table(table.Table):
    def put(self, key, value, *, earlier=None, gains_only=False):
        return self.apply([finish(self.decode(key, value, earlier, gains_only))])

    def delete(self, key):
        return self.put(key, None)


def decode_service(cluster, key, value, previous=None):
    return finish(service_steps(cluster, key, value, previous))
