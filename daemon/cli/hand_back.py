"""The `cleanup --hand-back` command."""

import asyncio
from contextlib import AsyncExitStack

from daemon.admin import cleanup
from daemon.admin import hand_back as slices
from daemon.admin import hand_back_imports as imports
from daemon.cli.options.cleanup import CleanupOptions
from daemon.cli.options.flags import fail
from daemon.cli.output import WRONG, print_aside, print_line, print_table
from daemon.cli.prompts import confirm, warn
from daemon.cli.settings import settings_from
from daemon.diagnostics.installation import Installation
from daemon.local.names import listed_name
from daemon.runtime.findings import counted, safe, some
from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.errors import ApiError
from kube.mcs import SOURCE_CLUSTER_LABEL
from kube.types import EndpointSlice

# A running sync repairs an edited slice well within this.
_WATCH_FOR_REPAIR = 1.0
_NEXT_STEP = (
    "Now set Cilium's Helm value clustermesh.enableEndpointSliceSynchronization=true, and restart "
    "cilium-operator."
)


def hand_back(options: CleanupOptions) -> None:
    """Prepares the imported slices for Cilium's operator.

    1. List and print the slices that need rewriting, and check that the daemon has stopped.
    2. Ask for confirmation, unless --yes is given.
    3. Rewrite them, and make the imports' `derived-` Services global.
    4. List again a moment later, and fail if a running sync has changed them back.
    """
    client = Client(kubeconfig_credentials(options.kubeconfig, options.context, warn))
    installation = settings_from(options, Installation)
    if options.consul_address:
        warn("--hand-back leaves Consul's entries as they are, and nothing will update them")
    # The prompt runs outside the event loop, so that Ctrl-C ends it at once.
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            runner.run(stack.enter_async_context(client))
            found = runner.run(slices.find(client))
            _show(found, client.credentials.server)
            runner.run(cleanup.check_stopped(client, installation))
            what = counted(len(found), "EndpointSlice")
            if services := runner.run(imports.services(client)):
                what += f" and {counted(len(services), 'derived Service')}"
            if left := runner.run(imports.left_behind(client)):
                warn(
                    f"nothing will update the endpoints of {safe(some(left))}. Cilium has no "
                    "aliases, and a clusterset- Service is handed back only by a running daemon, "
                    "once Cilium's own MCS is on"
                )
            if not (found or services):
                print_line("Nothing to rewrite: Cilium's operator can take over as things are.")
            elif options.dry_run:
                print_line(f"Would rewrite {what}, and remove none. This was a dry run.")
            else:
                if not options.yes:
                    confirm(f"Rewrite {what} of the cluster at {client.credentials.server}?")
                    # A daemon may have started during the prompt.
                    runner.run(cleanup.check_stopped(client, installation))
                runner.run(_rewrite(client))
        except cleanup.InUseError as error:
            fail(safe(str(error)), WRONG)
        except ApiError as error:
            fail(safe(str(error)))
        finally:
            runner.run(stack.aclose())


def _show(found: list[EndpointSlice], server: str) -> None:
    if found:
        print_aside(f"Apiserver: {server}")
        print_table(("NAMESPACE", "NAME", "CLUSTER", "ENDPOINTS"), map(_row, found))
        print_line()


def _row(slice_: EndpointSlice) -> tuple[str, ...]:
    meta = slice_.metadata
    cluster = meta.labels.get(SOURCE_CLUSTER_LABEL, "-")
    return meta.namespace, listed_name(slice_), cluster, str(len(slice_.endpoints))


async def _rewrite(client: Client) -> None:
    # List again, since the slices may have changed. Nothing is removed, so there is no need to ask
    # for confirmation again.
    found = await slices.find(client)
    results = await slices.rewrite(client, found)
    for name, why in results.items():
        if why:
            print_aside(f"Cannot rewrite {name}: {why}")
    done = sum(not why for why in results.values())
    print_line(f"Rewrote {counted(done, 'EndpointSlice')}, and removed none.")
    if left := len(found) - done:
        fail(f"{counted(left, 'slice')} could not be rewritten: run this again to retry", WRONG)
    if services := await imports.services(client):
        results = await imports.finish(client, services)
        for name, why in results.items():
            if why:
                print_aside(f"Cannot make {name} global: {why}")
        done = sum(not why for why in results.values())
        print_line(f"Made {counted(done, 'derived Service')} global, without any twin slices.")
        if left := len(services) - done:
            fail(f"{counted(left, 'Service')} could not be changed: run this again to retry", WRONG)

    await asyncio.sleep(_WATCH_FOR_REPAIR)
    if back := await slices.find(client):
        what = counted(len(back), "slice")
        fail(f"a running sync has changed {what} back: stop it, then run this again", WRONG)
    print_line(_NEXT_STEP)
