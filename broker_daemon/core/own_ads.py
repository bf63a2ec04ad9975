"""The ads in which a site describes itself, under the names that HTCondor's tools expect."""

from collections import Counter

from broker_daemon import __version__
from broker_daemon.core.ads import AdService
from broker_daemon.core.state import SiteState
from broker_daemon.model.jobs import State
from broker_daemon.protocol.ads import JsonAd

RENEWAL_MS = 10_000
LIFETIME_S = 25  # so that the Submitter ad of a user with no jobs soon goes


class OwnAds:
    def __init__(self, state: SiteState, ads: AdService) -> None:
        self._state = state
        self._ads = ads
        self._renewed_ms = 0
        self._owners: set[str] = set()

    def renew(self, now_ms: int) -> None:
        state = self._state
        owners = set(+state.ledger.unfinished_by_owner)
        is_due = abs(now_ms - self._renewed_ms) >= RENEWAL_MS or not owners <= self._owners
        if not state.settings.advertises_itself or not is_due:
            return
        self._renewed_ms, self._owners = now_ms, owners
        by_owner, site = state.ledger.tasks_by_owner(), state.settings.name
        totals = _job_counts(sum(by_owner.values(), Counter()), "Total")
        ads: list[JsonAd] = [
            {"MyType": "Collector", "Name": site, "AdsTotal": self._ads.count},
            {"MyType": "Negotiator", "Name": site, "PlannedStarts": state.settings.planner.planned_starts},
            {"MyType": "Scheduler", "Name": site, "NumUsers": len(by_owner), **totals},
            *(
                {"MyType": "Submitter", "Name": owner, "ScheddName": site, **_job_counts(counts, "")}
                for owner, counts in by_owner.items()
            ),
        ]
        common = {"BrokerVersion": __version__, "DaemonStartTime": state.started_ms // 1000}
        for ad in ads:
            self._ads.publish_own({**ad, **common, "ClassAdLifetime": LIFETIME_S}, now_ms)


def _job_counts(tasks: Counter[State], prefix: str) -> dict[str, int]:
    words = {"Idle": State.PENDING, "Running": State.RUNNING, "Held": State.HELD}
    return {f"{prefix}{word}Jobs": tasks[state] for word, state in words.items()}
