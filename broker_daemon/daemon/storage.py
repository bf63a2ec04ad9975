"""What the daemon reads before a turn, commits after it, and writes behind."""

import time

from broker_daemon.core.records import Changes
from broker_daemon.core.settings import SiteSettings
from broker_daemon.core.site import Site
from broker_daemon.daemon.clock import now_ms
from broker_daemon.store.database import Store
from broker_daemon.store.rows import SAVE_META, statements

SOFT_STATE_PERIOD_S = 30
PRUNING_PERIOD_S = 600
_ADS_AT_ONCE = 1000


class Storage:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lookups = store.lookups
        self._saving_due = time.monotonic() + SOFT_STATE_PERIOD_S
        self._pruning_due = 0.0
        self._saved_shares: bytes | None = None
        self._ads_left = 0

    def load_site(self, settings: SiteSettings) -> Site:
        return Site(settings, self._lookups.snapshot(), now_ms())

    async def commit(self, changes: Changes) -> bool:
        """False if there was nothing to write."""
        return await self._store.commit(statements(changes)) > 0

    async def tidy(self, site: Site, keep_history_ms: int | None) -> bool:
        """Do one small piece of background work, if any is due. False while more is left."""
        now = time.monotonic()
        if now >= self._saving_due:
            self._saving_due, self._ads_left = now + SOFT_STATE_PERIOD_S, site.ads.count + 1
            await self._save_shares(site)
        if self._ads_left > 0:  # counted, since with updates flowing there is always one more
            self._ads_left = self._ads_left - _ADS_AT_ONCE // 2 if await self._save_some_ads(site) else 0
            return False
        if now >= self._pruning_due:
            if await self._store.prune(now_ms(), keep_history_ms):
                return False
            self._pruning_due = now + PRUNING_PERIOD_S
        return True

    async def save_soft_state(self, site: Site) -> None:
        await self._save_shares(site)
        while await self._save_some_ads(site):
            pass

    async def _save_shares(self, site: Site) -> None:
        shares = site.shares.snapshot(now_ms())
        if shares is not None and shares != self._saved_shares:
            self._saved_shares = shares
            await self._store.commit([(SAVE_META, [("shares", shares)])])

    async def _save_some_ads(self, site: Site) -> bool:
        records = site.ads.take_unsaved(_ADS_AT_ONCE)
        await self.commit(Changes(ads=records))
        return bool(records)
