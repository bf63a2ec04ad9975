"""`broker status`, `hosts`, `drain`, `resume`, `forget` and `audit`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import msgspec
import typer

from broker_daemon.cli import common, describe, output
from broker_daemon.cli.degraded import warn_of_degraded
from broker_daemon.client.connection import Connection
from broker_daemon.client.site import SiteCalls
from broker_daemon.model.needs import CPUS, MEMORY, Resources
from broker_daemon.model.spelling import counted, quoted
from broker_daemon.protocol.site import HostStatus, SiteStatus

_SUCH_AS = "Such as n01 n02, or 'n[01-16]'."
HostNames = Annotated[list[str], typer.Argument(metavar="HOSTS", help=_SUCH_AS)]


def status(as_json: common.Json = False) -> None:
    """Sum up the site: its hosts, what is in use, and what waits."""

    async def fetch(connection: Connection) -> SiteStatus:
        if not as_json:
            await warn_of_degraded(connection)
        return await SiteCalls(connection).status()

    site = common.run(fetch)
    if as_json:
        output.print_json(site)
        return
    uptime = describe.duration((site.now_ms - site.started_ms) // 1000)
    in_use = (f"{name} {_share(name, site.used, site.total)}" for name in _resource_names([site.total]))
    output.print_fields(
        [
            ("Site", f"{site.site}, broker {site.version}, up {uptime}"),
            ("You", f"{site.you} (admin)" if site.is_admin else site.you),
            ("Hosts", _tally(site.hosts)),
            ("In use", ", ".join(in_use)),
            ("Tasks", _tally(site.tasks)),
            ("Queues", ", ".join(site.queues)),
            ("Ads", site.ads),
        ]
    )


def _tally(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "none"


def _resource_names(totals: Iterable[Resources]) -> list[str]:
    others = {name for total in totals for name, amount in total.items() if amount} - {CPUS, MEMORY}
    return [CPUS, MEMORY, *sorted(others)]


def _share(name: str, used: Resources, total: Resources) -> str:
    return "/".join(describe.amount_of(name, side.get(name, 0)) for side in (used, total))


def hosts(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="HOSTS", help=f"Only these. {_SUCH_AS}")
    ] = None,
    where: Annotated[str | None, typer.Option(metavar="EXPR", help="Hosts whose ad satisfies this.")] = None,
    attributes: Annotated[
        list[str] | None, typer.Option("--attributes", "-a", metavar="NAMES", help="Add these from the ad.")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """List hosts, with what is used of what they have, and how they enforce limits."""
    chosen = set(expanded_hosts(names)) if names else None
    extra = [name.strip() for listed in attributes or () for name in listed.split(",")]
    found = common.run(lambda connection: SiteCalls(connection).hosts(where=where, attributes=extra))
    found = [host for host in found if chosen is None or host.name in chosen]
    if as_json:
        output.print_json(found)
    elif found:
        resources = _resource_names(host.total for host in found)
        numbers = [*(name.upper() for name in resources), "JOBS", "LOAD"]
        rows = [_host_row(host, resources, extra) for host in found]
        output.print_table(["HOST", "STATE", *numbers, "LIMITS", *extra, "NOTE"], rows, right=numbers)
    else:
        output.note("No host matches." if where or names else "No hosts yet. Start `broker agent` on one.")


def _host_row(host: HostStatus, resources: list[str], extra: list[str]) -> Sequence[object]:
    attributes = {name.lower(): value for name, value in host.attributes.items()}
    return (
        *(host.name, host.state),
        *(_share(name, host.used, host.total) for name in resources),
        *(host.jobs, None if host.load is None else f"{host.load:.1f}", host.limits),
        *(_attribute_text(attributes.get(name.lower())) for name in extra),
        host.reason or "",
    )


def _attribute_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def drain(
    names: HostNames,
    reason: Annotated[str, typer.Option("--reason", "-r", metavar="TEXT", help="Shown by `hosts`.")] = "",
    lost: Annotated[bool, typer.Option("--lost", help="They are dead: end their jobs as host_lost.")] = False,
) -> None:
    """Give hosts no new jobs. Those that run there go on. For admins."""
    chosen = expanded_hosts(names)
    common.run(lambda connection: SiteCalls(connection).drain(chosen, reason=reason, lost=lost))
    output.line(f"Drained {counted(len(chosen), 'host')}.")


def resume(names: HostNames) -> None:
    """Let drained hosts take jobs again. For admins."""
    chosen = expanded_hosts(names)
    common.run(lambda connection: SiteCalls(connection).resume(chosen))
    output.line(f"Resumed {counted(len(chosen), 'host')}.")


def forget(names: HostNames) -> None:
    """Forget hosts that are gone for good, so that no job waits for them. For admins."""
    chosen = expanded_hosts(names)
    common.run(lambda connection: SiteCalls(connection).forget(chosen))
    output.line(f"Forgot {counted(len(chosen), 'host')}.")


def expanded_hosts(names: list[str]) -> list[str]:
    from broker_daemon.model.hostlists import BadHostlist, expand_hosts

    listed = ",".join(names)
    try:
        return expand_hosts(listed)
    except BadHostlist as error:
        raise typer.BadParameter(f"{quoted(listed)} is not a list of hosts: {error}.") from None


def audit(
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", min=1, help="How many entries.")] = 100,
    as_json: common.Json = False,
) -> None:
    """List what admins did, newest first. For admins."""
    entries = common.run(lambda connection: SiteCalls(connection).audit(limit=limit))
    if as_json:
        output.print_json(entries)
    elif entries:
        rows = [
            (output.format_time(each.at_ms), each.admin, each.operation, each.request) for each in entries
        ]
        output.print_table(("TIME", "ADMIN", "OPERATION", "REQUEST"), rows)
    else:
        output.note("No admin has changed anything yet.")
