"""The daemon's loop: take what has arrived, turn the core, commit, and only then publish.

Whatever arrives during a commit shares the next one, so the slower the disk, the larger the groups.
"""

import asyncio
import gc
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from broker_daemon.bus import Bus
from broker_daemon.bus.service import notify
from broker_daemon.config.callers import Callers
from broker_daemon.config.daemon import DaemonConfig
from broker_daemon.core.events import Turn
from broker_daemon.core.site import Site
from broker_daemon.daemon.clock import ListeningClock, now_ms
from broker_daemon.daemon.garbage import GarbagePacer
from broker_daemon.daemon.inbox import Inbox
from broker_daemon.daemon.opening import open_requests
from broker_daemon.daemon.outbox import Outbox
from broker_daemon.daemon.overview import Activity, Watch
from broker_daemon.daemon.peers import PeerLinks, peer_logins
from broker_daemon.daemon.publishing import Publisher
from broker_daemon.daemon.reads import Reads
from broker_daemon.daemon.storage import Storage
from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.topics import from_topic
from broker_daemon.store.database import Store

if TYPE_CHECKING:
    from broker_daemon.daemon.metrics import Metrics

_TIDYING_PAUSE_MS = 20

log = logging.getLogger(__name__)


class Daemon:
    def __init__(
        self, site_name: str, load_config: Callable[[], DaemonConfig], store: Store, bus: Bus
    ) -> None:
        self._site_name = site_name
        self._load_config = load_config
        self._bus = bus
        self._storage = Storage(store)
        self._lookups = store.lookups
        self._clock = ListeningClock()
        self._woken = asyncio.Event()
        self._stopping = self._reloading = self._reconnected = False
        self.connected = asyncio.Event()
        self._adopt(load_config())
        self.outbox = Outbox(bus, site_name)
        self._inbox = Inbox(self.config.limits, self.outbox, self._woken.set)
        self._peers = PeerLinks(site_name, self._inbox.receive, self._on_return)
        self.watch = Watch(store, lambda: self.site)
        self._reads = Reads(store, self.outbox, lambda: self.site, self.watch, self._peers)
        self._publisher = Publisher(self.outbox, self._peers, store.lookups, self._reads)
        self._garbage = GarbagePacer()
        self.metrics: Metrics | None = None
        self.turned_at = time.monotonic()

    def stop(self) -> None:
        """`run` returns after the turn in progress."""
        self._stopping = True
        self._woken.set()

    def reload(self) -> None:
        self._reloading = True
        self._woken.set()

    async def run(self) -> None:
        await self._turn()  # the new epoch is on disk before anyone hears of it
        subscriptions = [from_topic(self._site_name, "+", "#")]
        listening = asyncio.create_task(
            self._bus.run(subscriptions, self._inbox.receive, self._on_connection)
        )
        listening.add_done_callback(lambda _: self.stop())
        try:
            await self._peers.connect_to(self._peer_logins)
            while not self._stopping:
                if self._reloading:
                    await self._reload()
                wake_ms = await self._turn()
                self._garbage.step()
                await self._sleep_until(wake_ms)
            await self._storage.save_soft_state(self.site)
        finally:
            self._reads.stop()
            await self._peers.connect_to({})
            listening.cancel()
            with suppress(asyncio.CancelledError):
                await listening

    def _adopt(self, config: DaemonConfig) -> None:
        callers, logins = Callers(config.admins), peer_logins(config.peers)
        settings = replace(
            config.site_settings(self._site_name), account_groups=callers.foreign_accounts(config.peers)
        )
        gc.disable()  # every object made here stays, so looking for garbage among them only takes time
        try:
            self.site: Site = self._storage.load_site(settings)
        finally:
            gc.enable()
        self.config, self._callers, self._peer_logins = config, callers, logins
        self._clock.restart()
        logging.getLogger("broker_daemon").setLevel(config.log_level.upper())

    async def _reload(self) -> None:
        """Build the core anew from the store, as a start does, so that every setting takes effect."""
        self._reloading = False
        await self._storage.save_soft_state(self.site)
        try:
            self._adopt(self._load_config())
        except BrokerError as error:
            log.error("Kept the old settings. %s", error)
        except Exception:
            log.exception("Kept the old settings, since the new ones met a fault.")
        else:
            gc.unfreeze()  # or the old core, which is full of cycles, would stay for ever
            gc.collect()
            gc.freeze()
            self._inbox.limits, self._reconnected = self.config.limits, True
            await self._peers.connect_to(self._peer_logins)
            log.info("Reloaded the settings")

    def _on_connection(self, is_up: bool) -> None:
        self._clock.set_listening(is_up)
        notify(f"STATUS={'Serving site ' + self._site_name if is_up else self._bus.problem}")
        if is_up:
            self._on_return()
            self.connected.set()
        else:
            self.connected.clear()

    def _on_return(self) -> None:
        self._reconnected = True
        self._woken.set()

    async def _sleep_until(self, wake_ms: int) -> None:
        delay_s, queued_s = (wake_ms - now_ms()) / 1000, self._inbox.wait_s()
        delay_s = min(delay_s, 1.0 if queued_s is None else queued_s)
        timer = asyncio.get_running_loop().call_later(max(delay_s, 0), self._woken.set)
        if self._woken.is_set():
            await asyncio.sleep(0)
        await self._woken.wait()
        timer.cancel()

    async def _turn(self) -> int:
        """Returns when the next is due, if nothing arrives."""
        self._woken.clear()
        cpu_began_s = time.thread_time()
        opened = open_requests(self._inbox.take(), self._callers, self._reads.handlers, self.outbox)
        history = self._lookups.history_for(opened.requests, self.site.recalls)
        listened_ms, waiting = self._clock.read_ms(), self._inbox.waiting_logins
        turn = Turn(now_ms(), listened_ms, opened.requests, history, self._reconnected, waiting)
        self._reconnected = False

        first_attempt_id, began = self.site.state.counters.next_attempt_id, time.monotonic()
        answers = self.site.begin_turn(turn)
        answered = time.monotonic()
        effects = self.site.end_turn(answers)
        planned, worked_s = time.monotonic(), time.thread_time() - cpu_began_s

        has_written = await self._storage.commit(effects.changes)

        self.turned_at, cpu_began_s = time.monotonic(), time.thread_time()
        self._publisher.publish(effects, opened.addresses)
        for read in opened.reads:
            self._reads.serve(*read)
        self._inbox.note_work(worked_s + time.thread_time() - cpu_began_s)

        activity = Activity.of(self.site, effects, first_attempt_id)
        if self.metrics:
            commit_s = self.turned_at - planned if has_written else None
            requests = len(opened.requests) + len(opened.reads)
            self.metrics.note_turn(activity, requests, answered - began, planned - answered, commit_s)
        await self.watch.note(activity)
        is_tidy = await self._storage.tidy(self.site, self.config.keep_history_ms)
        return effects.wake_ms if is_tidy else min(effects.wake_ms, turn.now_ms + _TIDYING_PAUSE_MS)
