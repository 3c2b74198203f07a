"""The daemon with one bug: its sync fails on any event of a Service that is named `late`."""

from unittest.mock import patch

from daemon.cli import main
from daemon.imports.imports import Imports

_service_changed = Imports._service_changed


def service_changed(self, name, origin):
    if name[1] == "late":
        raise RuntimeError("a planted bug")
    _service_changed(self, name, origin)


with patch.object(Imports, "_service_changed", service_changed):
    main()
