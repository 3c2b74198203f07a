"""Turns a command's flags into the plain settings that the lower layers take."""

import inspect
from dataclasses import replace
from typing import TypeVar

from daemon.cli.options.doctor import DoctorOptions, InstallationFlags
from daemon.cli.options.export import ExportOptions
from daemon.cli.options.flags import with_defaults
from daemon.cli.options.run import RunOptions
from daemon.settings import ExportSettings, Settings

S = TypeVar("S")


def settings_from(options: object, kind: type[S]) -> S:
    """Fills each field of the dataclass `kind` from the flag of the same name.

    A field without such a flag raises AttributeError, even if the field has a default.
    """
    return kind(**{name: getattr(options, name) for name in inspect.signature(kind).parameters})


def installed_daemon(options: InstallationFlags) -> Settings:
    """The settings with which doctor and cleanup build the daemon's features, to inspect them.

    Those commands have only a few of `run`'s flags. The other settings get `run`'s defaults.
    """
    defaults = with_defaults(RunOptions, cluster_name=options.cluster_name or "")
    return replace(
        settings_from(defaults, Settings),
        clustermesh_config=options.clustermesh_config,
        cilium_namespace=options.cilium_namespace,
        lease_name=options.lease_name,
        lease_namespace=options.lease_namespace,
        consul_address=options.consul_address,
        debug_address="",  # the debug API has nothing to check or to remove
    )


def installed_exporter(options: DoctorOptions) -> ExportSettings:
    """The settings with which doctor builds the exporter's features, to check them."""
    defaults = with_defaults(
        ExportOptions,
        cluster_name=options.cluster_name,
        cluster_id=options.cluster_id,
        etcd_config=options.etcd_config,
        max_connected_clusters=511,  # doctor lacks this flag, so it accepts an ID of either range
        clustermesh_enable_mcs_api=options.clustermesh_enable_mcs_api,
        lease_namespace=options.lease_namespace,
        write_export_status=options.write_export_status,
    )
    return settings_from(defaults, ExportSettings)
