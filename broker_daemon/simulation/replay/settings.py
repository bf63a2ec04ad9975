"""A site's settings as a replay needs them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from broker_daemon.core.delegation.settings import Fact, PeerSettings
from broker_daemon.core.settings import SiteSettings
from broker_daemon.formats.workload import Workload

_NEVER_MS = 2**62
# Replayed sites are one person's experiment, with no secrets from each other, and this saves most offers.
_DISCLOSED_UNLESS_SET: tuple[Fact, ...] = ("size", "free_cpus")


def for_replay(settings: SiteSettings, name: str, peers: Sequence[Workload]) -> SiteSettings:
    """Jobs keep their recorded limits and go the moment they end, and nothing expires or falls silent."""
    disclosed = settings.delegation.disclose
    if disclosed is None and peers:
        disclosed = _DISCLOSED_UNLESS_SET
    return replace(
        settings,
        name=name,
        jobs=structs.replace(settings.jobs, impose_limits=False),
        planner=structs.replace(settings.planner, kill_after_s=0),
        delegation=structs.replace(settings.delegation, disclose=disclosed, dispatcher=False),
        peers={peer.name: _peer_settings(peer, number) for number, peer in enumerate(peers)},
        silence_s=math.inf,
        housekeeping_ms=_NEVER_MS,
        advertises_itself=False,
    )


def _peer_settings(peer: Workload, number: int) -> PeerSettings:
    """Each of its users has an account of their own, which no local user has."""
    users = dict.fromkeys(job.user for job in peer.jobs)
    accounts = {user: f"guest{index}@peer{number}" for index, user in enumerate(users)}
    return PeerSettings(login="replay", users=accounts)
