"""What a site discloses of itself, and when it tells its peers that it has room."""

from broker_daemon.core.ads import AdService
from broker_daemon.core.delegation.links import Link, Links
from broker_daemon.core.site_view import PolicyView
from broker_daemon.core.state import SiteState
from broker_daemon.model.needs import Needs
from broker_daemon.planner.planner import Planner
from broker_daemon.policies.verdicts import Candidate
from broker_daemon.protocol.ads import JsonAd
from broker_daemon.protocol.agents import HEARTBEAT_S
from broker_daemon.protocol.peers import SiteAd

_ESTIMATED_LIMIT_S = 3600
_WIDTHS = tuple(4**power for power in range(12))


class Advertising:
    def __init__(self, state: SiteState, planner: Planner, view: PolicyView, links: Links) -> None:
        self._state = state
        self._planner = planner
        self._view = view
        self._links = links
        self._disclosed = state.settings.delegation.disclose or ()
        self._free_cores = self._queued_cores = 0  # after the last pass
        self._waits: tuple[int, tuple[tuple[int, int], ...]] | None = None  # with the heartbeat they are of
        self._size = 0  # counted only now and then, since that visits every host
        self._sent: dict[Link, SiteAd] = {}
        self.greeted_by: dict[Link, None] = {}  # in this turn
        self.is_due = False  # peers whose copy of the ad is out of date get a new one

    def after_pass(self) -> None:
        free, queued = self._planner.free_cores(), self._planner.queued_cores()
        # Cores that were kept for a waiting job are room too, once that job has gone.
        has_gained = free > self._free_cores or queued < self._queued_cores
        has_gained |= bool(self._state.changes.ended_attempts)
        self._free_cores, self._queued_cores = free, queued
        if self.greeted_by or self.is_due:
            self._size = self._view.known_cores() if "size" in self._disclosed else 0
        ad = None
        for link in self._links.by_name.values():
            has_room = has_gained and link.wants_cpus is not None and link.wants_cpus <= free
            is_greeted = link in self.greeted_by
            if has_room:
                self._links.tell(link.name).has_room = True
            if has_room or is_greeted or (self.is_due and link in self._sent):
                ad = ad or self._own_ad()
                if is_greeted or ad != self._sent.get(link):
                    self._links.tell(link.name).ad = self._sent[link] = ad
        self.greeted_by.clear()
        self.is_due = False

    def publish(self, ads: AdService, now_ms: int) -> None:
        """Our own ad and those of the peers that answer, for `broker ads`."""
        known = {link.name: link.peer.ad for link in self._links.outbound if self._links.is_up(link)}
        for name, ad in (known | {self._view.name: self._own_ad()}).items():
            ads.publish_own(_attributes(name, ad), now_ms)

    def _own_ad(self) -> SiteAd:
        view, disclosed = self._view, self._disclosed
        return SiteAd(
            size=max(self._size, view.size) if "size" in disclosed else None,
            free_cpus=max(0, view.free_cores) if "free_cpus" in disclosed else None,
            queued_cpus=view.queued_cores if "queued_cpus" in disclosed else None,
            waits=self._recent_waits() if "waits" in disclosed else None,
        )

    def _recent_waits(self) -> tuple[tuple[int, int], ...]:
        """For a job of an hour on 1, 4, 16... cores, and on all. Each costs a search, so they are kept."""
        heartbeat = self._state.listened_ms // (1000 * HEARTBEAT_S)
        if self._waits is None or self._waits[0] != heartbeat or not self._waits[1]:
            widths = sorted({min(width, self._view.size) for width in _WIDTHS} - {0})
            waits = ((cores, self._wait_s(cores)) for cores in widths)
            self._waits = heartbeat, tuple((cores, wait_s) for cores, wait_s in waits if wait_s is not None)
        return self._waits[1]

    def _wait_s(self, cores: int) -> int | None:
        needs, now_ms = (
            Needs(resources=(f"/core={cores}",), time_limit_s=_ESTIMATED_LIMIT_S),
            self._state.now_ms,
        )
        start_ms = self._planner.estimated_start_ms(
            self._view.as_waiting(Candidate("", (), needs, 1)), now_ms
        )
        return None if start_ms is None else max(0, start_ms - now_ms) // 1000


def _attributes(name: str, ad: SiteAd) -> JsonAd:
    attributes: JsonAd = {
        "MyType": "Site",
        "Name": name,
        "ClassAdLifetime": HEARTBEAT_S,
        "Size": ad.size,
        "FreeCpus": ad.free_cpus,
        "QueuedCpus": ad.queued_cpus,
        "Waits": None if ad.waits is None else [{"Cpus": cores, "Seconds": s} for cores, s in ad.waits],
    }
    return {key: value for key, value in attributes.items() if value is not None}
