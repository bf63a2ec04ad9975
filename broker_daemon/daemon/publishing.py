"""Telling the world what a turn did, once that is on disk."""

import logging
from collections.abc import Iterable

from broker_daemon.core.events import Effects
from broker_daemon.daemon.outbox import Address, Outbox
from broker_daemon.daemon.peers import PeerLinks
from broker_daemon.daemon.reads import Reads
from broker_daemon.model.jobs import Job
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.protocol.catalog import QUIET
from broker_daemon.protocol.jobs import ENDED_CHANNEL, MAX_IDS, JobStatus
from broker_daemon.protocol.peers import FromOrigin
from broker_daemon.store.lookups import Lookups

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, outbox: Outbox, peers: PeerLinks, lookups: Lookups, reads: Reads) -> None:
        self._outbox = outbox
        self._peers = peers
        self._lookups = lookups
        self._reads = reads

    def publish(self, effects: Effects, addresses: Iterable[Address]) -> None:
        for receiver, channel, message in effects.messages:
            self._lookups.attach(message)
            if isinstance(message, FromOrigin):
                self._peers.ask(receiver.name, message)
            else:
                self._outbox.send(receiver, channel, message)
        for address, (request, result, error) in zip(addresses, effects.answers, strict=True):
            if error:
                self._outbox.refuse(address, error)
            elif address.client or request.operation not in QUIET or getattr(result, "refused", None):
                self._outbox.reply(address, result)
        self._reads.waits.notice(effects.changes.jobs)
        self._announce_ends(effects.ended)
        for notice in effects.notices:
            log.info("%s", notice)

    def _announce_ends(self, ended: Iterable[Job]) -> None:
        queries = self._reads.queries
        by_owner: dict[Principal, list[JobStatus]] = {}
        for job in ended:
            if job.spec.notify:
                owner = Principal(Kind.USER, job.owner)
                status = queries.status(queries.viewer(Caller(owner)), job, None)
                by_owner.setdefault(owner, []).append(status)
        for owner, statuses in by_owner.items():
            for first in range(0, len(statuses), MAX_IDS):
                self._outbox.send(owner, ENDED_CHANNEL, statuses[first : first + MAX_IDS])
