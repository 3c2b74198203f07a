"""The daemon with one bug: its sync fails on any event of a Service that is named `late`."""

from unittest.mock import patch

from clustermesh.read.store import decoding
from daemon.cli import main
from daemon.imports.imports import Imports

_service_changed = Imports._service_changed


def service_changed(self, name, origin):
    if name[1] == "late":
        raise RuntimeError("a planted bug")
    _service_changed(self, name, origin)


# The repair also needs the reader's own periodic check, which --resync-period does not set.
with (
    patch.object(Imports, "_service_changed", service_changed),
    patch.object(decoding, "_RECONSIDER_PERIOD", 2),
):
    main()
