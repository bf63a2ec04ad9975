"""A host's side of the rules in `protocol.agents`."""

from collections.abc import Iterable
from zlib import crc32

from msgspec.structs import replace

from broker_daemon.core.host.attempts import LEASE_MESSAGE, NEVER, Cause, HeldAttempt, Lease
from broker_daemon.core.host.events import (
    AttemptEnded,
    Connected,
    Effect,
    Event,
    HealthChecked,
    InventoryChanged,
    Leaving,
    OrdersArrived,
    Publish,
    SendSignal,
    Spawn,
    Sync,
    Tick,
    Write,
)
from broker_daemon.core.host.inventory import IdPool, Inventory
from broker_daemon.core.host.journal import Ending, Entry, fold
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.model.needs import CPUS, GPUS, MEMORY
from broker_daemon.protocol.agents import HEARTBEAT_S, Exit, Orders, Report, Start

FIRST_RETRY_MS = 1000
SYNC_AFTER_MS = 200  # an exit that the daemon acknowledges sooner is on its disk, and need not be on ours
BATCH_MS = 10  # the longest that an exit waits for those of the attempts that started with it


class Host:
    """`entries` is the journal so far. Whoever makes a Host has first ended all that the last one ran."""

    def __init__(
        self, name: str, journal: str, inventory: Inventory, entries: Iterable[Entry], now_ms: int
    ) -> None:
        self.name = name
        self.journal = journal
        self.running: dict[int, HeldAttempt] = {}
        self.refusal: str | None = None
        self._born_ms = now_ms
        self._cores = IdPool(inventory.cores)
        self._gpus = IdPool(inventory.gpus)
        self._complaint: str | None = None
        self._lease = Lease()
        self._lease_from_ms = self._kill_after_s = 0

        past = fold(entries)
        lost = Outcome(Reason.HOST_LOST, message=f"{name} rebooted, or its keeper process died")
        self._endings = {ending.exit.attempt: ending for ending in past.ended}
        self._endings.update((attempt, Ending(now_ms, Exit(attempt, lost))) for attempt in past.started)
        self._obeyed = self.heard = past.obeyed or (0, 0)

        self._unsent: list[int] = []
        self._just_started: set[int] = set()
        self._heartbeat_ms = HEARTBEAT_S * 1000
        self._phase_ms = crc32(name.encode())
        self._retry_ms = FIRST_RETRY_MS
        self._reported_fully_ms = now_ms
        self._full_report_due_ms = now_ms
        self._exits_due_ms = self._sync_due_ms = self._deadline_ms = NEVER

    @property
    def wake_ms(self) -> int:
        return min(self._full_report_due_ms, self._exits_due_ms, self._sync_due_ms, self._deadline_ms)

    def snapshot(self) -> Entry:
        """What the whole journal can be replaced by."""
        return Entry(self._obeyed, list(self.running), list(self._endings.values()))

    def handle(self, event: Event) -> list[Effect]:
        now_ms = event.now_ms
        match event:
            case AttemptEnded():
                return self._on_ended(event)
            case OrdersArrived():
                return self._on_orders(event.orders, now_ms)
            case Tick():
                return self._on_tick(now_ms)
            case Connected():
                self._retry_ms = FIRST_RETRY_MS
                return [self._full_report(now_ms)]
            case Leaving():
                return [self._full_report(now_ms, leaving=True)]
            case HealthChecked():
                changed, self._complaint = event.complaint != self._complaint, event.complaint
                return [self._full_report(now_ms)] if changed else []
            case InventoryChanged():
                self._cores.ids, self._gpus.ids = event.inventory.cores, event.inventory.gpus
                return []

    def _on_orders(self, orders: Orders, now_ms: int) -> list[Effect]:
        position = (orders.epoch, orders.sequence)
        report_fully = orders.report_fully and position >= self.heard
        if position > self.heard:
            self.heard, self.refusal = position, orders.refusal
        effects: list[Effect] = []
        # Orders from before this keeper's first report may be ones that the last keeper
        # turned down without being able to write that on a full disk.
        is_fresh = orders.lease_from_ms >= self._born_ms and orders.epoch == self.heard[0]
        if orders.journal == self.journal and position > self._obeyed and is_fresh:
            report_fully |= position != (self._obeyed[0], self._obeyed[1] + 1)
            self._obeyed = position
            self._take_terms(orders)
            effects = self._obey(orders, now_ms)
        if report_fully:
            effects.append(self._full_report(now_ms))
        return effects

    def _take_terms(self, orders: Orders) -> None:
        self._kill_after_s = orders.kill_after_s
        # A report that reached the daemon late does not take back what a newer one earned.
        self._lease_from_ms = max(self._lease_from_ms, orders.lease_from_ms)
        lease = Lease.granted(self._lease_from_ms, orders.lease_s, orders.kill_after_s)
        if lease.terminate_ms < self._lease.terminate_ms or lease.kill_ms < self._lease.kill_ms:
            self._deadline_ms = 0
        self._lease = lease
        if orders.lease_s:
            self._heartbeat_ms = min(HEARTBEAT_S * 1000, orders.lease_s * 1000 // 6)
        self._retry_ms = FIRST_RETRY_MS

    def _obey(self, orders: Orders, now_ms: int) -> list[Effect]:
        entry = Entry(self._obeyed)
        effects: list[Effect] = []
        stopped = {stop.attempt for stop in orders.stop}
        for start in orders.start:
            attempt = start.attempt
            if attempt in self.running or attempt in self._endings or attempt in stopped:
                continue
            admitted = self._admit(start, orders, now_ms)
            if isinstance(admitted, Exit):
                entry.ended.append(self._record(admitted, now_ms))
            else:
                entry.started.append(attempt)
                effects.append(admitted)
        for stop in orders.stop:
            if held := self.running.get(stop.attempt):
                effects += held.stop(Cause.ORDER, stop.why, self._kill_after_s, now_ms)
                self._watch(held)
            elif stop.attempt not in self._endings:
                entry.ended.append(self._record(Exit(stop.attempt, Outcome(), stopped=True), now_ms))
        for signal in orders.signal:
            if signal.attempt in self.running:
                effects.append(SendSignal(signal.attempt, signal.number, signal.to_steps))
        for attempt, time_limit_s in orders.limits:
            if (held := self.running.get(attempt)) and held.time_limit_s != time_limit_s:
                held.time_limit_s, held.warned = time_limit_s, False
                self._watch(held)
        entry.forgotten = [attempt for attempt in orders.forget if self._endings.pop(attempt, None)]
        self._note_answer()
        return [Write(entry), *effects] if entry.started or entry.ended or entry.forgotten else effects

    def _admit(self, start: Start, orders: Orders, now_ms: int) -> Spawn | Exit:
        if now_ms >= self._lease.terminate_ms:  # leased or not, the daemon may have given it up by now
            return Exit(start.attempt, Outcome(Reason.HOST_LOST, message=LEASE_MESSAGE), lease_ended=True)
        resources = next((grant.resources for grant in start.grants if grant.host == self.name), {})
        gpus = self._gpus.take(resources.get(GPUS, 0))
        if len(gpus) < resources.get(GPUS, 0):
            outcome = Outcome(Reason.LAUNCH_FAILED, message=f"{self.name} has too few free GPUs")
            return Exit(start.attempt, outcome, host_fault=True)
        cores = self._cores.take(resources.get(CPUS, 0))
        held = HeldAttempt(start, resources, cores, gpus, now_ms, start.time_limit_s)
        self.running[start.attempt] = held
        self._just_started.add(start.attempt)
        self._watch(held)
        return Spawn(start, cores, gpus, resources.get(MEMORY, 0), orders.attachments)

    def _watch(self, held: HeldAttempt) -> None:
        self._deadline_ms = min(self._deadline_ms, held.next_deadline_ms(self._lease))

    def _note_answer(self) -> None:
        """The daemon has spoken: with no exit left to repeat, only the heartbeat is due."""
        if not self._endings:
            # Each host has its own beat, or all that a restarted daemon asked at once would stay in step.
            off_beat_ms = (self._reported_fully_ms + self._phase_ms) % self._heartbeat_ms
            self._full_report_due_ms = self._reported_fully_ms - off_beat_ms + self._heartbeat_ms
            self._sync_due_ms = NEVER

    def _on_ended(self, event: AttemptEnded) -> list[Effect]:
        held = self.running.pop(event.attempt, None)
        if held is None:
            return []
        self._cores.give_back(held.cores)
        self._gpus.give_back(held.gpus)
        self._just_started.discard(event.attempt)
        return [Write(Entry(ended=[self._record(held.exit_for(event), event.now_ms)]))]

    def _record(self, exit: Exit, now_ms: int) -> Ending:
        ending = self._endings[exit.attempt] = Ending(now_ms, exit)
        self._unsent.append(exit.attempt)
        # Half of a burst goes at once, so that the daemon works on it while the other half runs.
        if len(self._unsent) >= len(self._just_started):
            self._exits_due_ms = now_ms
        elif self._exits_due_ms == NEVER:
            self._exits_due_ms = now_ms + BATCH_MS
        if self._sync_due_ms == NEVER:
            self._sync_due_ms = now_ms + SYNC_AFTER_MS
        return ending

    def _on_tick(self, now_ms: int) -> list[Effect]:
        effects: list[Effect] = []
        if now_ms >= self._deadline_ms:
            self._deadline_ms = NEVER
            for held in self.running.values():
                effects += held.enforce(self._lease, self._kill_after_s, now_ms)
                self._watch(held)
        if now_ms >= self._sync_due_ms:
            effects += self._sync_old_exits(now_ms)
        if now_ms >= self._full_report_due_ms:
            effects.append(self._full_report(now_ms))
        elif now_ms >= self._exits_due_ms:
            effects.append(self._exits_report(now_ms))
        return effects

    def _sync_old_exits(self, now_ms: int) -> list[Effect]:
        oldest_ms = min((ending.at_ms for ending in self._endings.values()), default=NEVER)
        is_due = now_ms >= oldest_ms + SYNC_AFTER_MS
        self._sync_due_ms = NEVER if is_due else min(oldest_ms + SYNC_AFTER_MS, NEVER)
        return [Sync()] if is_due else []

    def _exits_report(self, now_ms: int) -> Publish:
        self._full_report_due_ms = min(self._full_report_due_ms, now_ms + FIRST_RETRY_MS)
        return Publish(self._report(self._unsent, now_ms))

    def _full_report(self, now_ms: int, *, leaving: bool = False) -> Publish:
        self._reported_fully_ms = now_ms
        self._full_report_due_ms = now_ms + min(self._retry_ms, self._heartbeat_ms)
        self._retry_ms = min(self._retry_ms * 2, HEARTBEAT_S * 1000)
        report = self._report(self._endings, now_ms)
        report.running = [held.as_running() for held in self.running.values()]
        report.leaving = leaving
        return Publish(report)

    def _report(self, attempts: Iterable[int], now_ms: int) -> Report:
        endings = [ending for attempt in attempts if (ending := self._endings.get(attempt))]
        exits = [replace(ending.exit, ago_ms=max(now_ms - ending.at_ms, 0)) for ending in endings]
        self._unsent, self._exits_due_ms = [], NEVER
        self._just_started = {
            attempt for attempt in self._just_started if now_ms - self.running[attempt].started_ms < BATCH_MS
        }
        return Report(self.journal, now_ms, self.heard, exits, unhealthy=self._complaint)
