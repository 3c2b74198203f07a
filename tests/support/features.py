"""The features' records, and doctor's checks as the rows that it prints."""

from clustermesh.peers.etcd_config import EtcdConfig, Target
from clustermesh.peers.tls import Credentials
from daemon import app, export_app
from daemon.cli.doctor.here import examine_local
from daemon.cli.doctor.report import rows
from daemon.cli.options.export import ExportOptions
from daemon.cli.options.flags import with_defaults
from daemon.cli.options.run import RunOptions
from daemon.cli.settings import settings_from
from daemon.diagnostics.doctor import peers
from daemon.features.dns.feature import feature as dns_feature
from daemon.runtime.caches import Caches
from daemon.runtime.supervisor import Supervisor
from daemon.settings import ExportSettings, Settings


async def permissions(names):
    """Each (group, resource, verb) that the features of those names ask for."""
    both = {"cluster_name": "west", "clustermesh_enable_mcs_api": True}
    both |= {"mesh": True, "lease_namespace": "default"}
    run = with_defaults(RunOptions, **both, mirror_endpoints=True, consul_address="127.0.0.1:1")
    export = with_defaults(
        ExportOptions, **both, cluster_id=1, etcd_config=None, write_export_status=True
    )
    etcd = EtcdConfig((Target.of_socket("/absent"),), Credentials(None, None, None))
    async with app.features(settings_from(run, Settings), Caches(None), Supervisor()) as built:
        built += export_app.export_features(
            settings_from(export, ExportSettings), etcd, Caches(None)
        )
    built.append(dns_feature(Caches(None), Supervisor(), ""))
    by_name = {feature.name: feature.permissions for feature in built}
    rules = [rule for name in names for rule in by_name[name]]
    return {(rule.group, rule.resource, verb) for rule in rules for verb in rule.verbs}


async def check_local(options):
    findings, _ = await examine_local(options)
    return rows(findings)


async def check_peers(*arguments):
    files, found, _ = await peers.check_peers(*arguments)
    return rows(files), {name: rows(findings) for name, findings in found.items()}
