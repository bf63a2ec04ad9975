"""Following and steering the cluster."""

from collections.abc import Iterable

from broker_daemon.client.connection import Calls
from broker_daemon.client.options import as_tuple
from broker_daemon.client.paging import pages
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.site import (
    AUDIT,
    DRAIN,
    FORGET_HOSTS,
    LIST_HOSTS,
    RESUME,
    STATUS,
    AuditEntry,
    Drain,
    Hosts,
    HostStatus,
    ListAudit,
    ListHosts,
    SiteStatus,
)

_AUDIT_PAGE = 1000


class SiteCalls(Calls):
    async def status(self) -> SiteStatus:
        """The site in a few numbers, and who you are to it."""
        return await self.connection.call(STATUS, Empty())

    async def hosts(
        self, *, where: str | None = None, attributes: str | Iterable[str] = ()
    ) -> list[HostStatus]:
        """The hosts whose ads meet the expression `where`, with these attributes of their ads."""
        query = ListHosts(where, as_tuple(attributes))
        return [host async for page in pages(self.connection, LIST_HOSTS, query) for host in page.hosts]

    async def drain(self, hosts: str | Iterable[str], *, reason: str = "", lost: bool = False) -> None:
        """Give hosts no new jobs. `lost` says that they are dead, and ends their jobs as `host_lost`."""
        await self.connection.call(DRAIN, Drain(as_tuple(hosts), reason, lost))

    async def resume(self, hosts: str | Iterable[str]) -> None:
        """Undo a drain."""
        await self.connection.call(RESUME, Hosts(as_tuple(hosts)))

    async def forget(self, hosts: str | Iterable[str]) -> None:
        """Forget hosts that are gone for good."""
        await self.connection.call(FORGET_HOSTS, Hosts(as_tuple(hosts)))

    async def audit(self, *, limit: int = 100) -> list[AuditEntry]:
        """What admins did, newest first."""
        entries: list[AuditEntry] = []
        while len(entries) < limit:
            query = ListAudit(min(limit - len(entries), _AUDIT_PAGE), entries[-1].number if entries else None)
            page = await self.connection.call(AUDIT, query)
            entries += page.entries
            if len(page.entries) < query.limit:
                break
        return entries
