"""The core of a site: one turn of requests in, one commit and its messages out."""

import traceback
from typing import Any

import msgspec

from broker_daemon.core import offers, steering, why
from broker_daemon.core.ads import AdService
from broker_daemon.core.attempts import Attempts
from broker_daemon.core.delegation.links import Links
from broker_daemon.core.delegation.roll_calls import RollCalls
from broker_daemon.core.delegation.service import Delegation
from broker_daemon.core.dependencies import Dependencies
from broker_daemon.core.events import Answered, Effects, Handlers, Request, Turn
from broker_daemon.core.hosts import HostRequests
from broker_daemon.core.own_ads import OwnAds
from broker_daemon.core.records import AdminAction, Changes, History, Recall, Receipt, Snapshot, Which
from broker_daemon.core.reports import Reports
from broker_daemon.core.reservations.service import Reservations, build_planner
from broker_daemon.core.roster import Roster
from broker_daemon.core.scheduling import Scheduler
from broker_daemon.core.settings import SiteSettings
from broker_daemon.core.shares import SharesService
from broker_daemon.core.site_view import PolicyView
from broker_daemon.core.state import SiteState
from broker_daemon.model.errors import BrokerError, Code, own_fault
from broker_daemon.model.jobs import State
from broker_daemon.protocol.ads import MERGE
from broker_daemon.protocol.jobs import OFFER, Offer, OneJob, Requeue, SendSignal, Steer, Update
from broker_daemon.protocol.why import DRY_RUN, WHY

LONGEST_AUDIT_TEXT = 2000


class Site:
    def __init__(self, settings: SiteSettings, snapshot: Snapshot, now_ms: int) -> None:
        state = self.state = SiteState(settings, snapshot, now_ms)
        self.ads = AdService(settings.collector, lambda *ad: self.roster.on_ad(*ad))
        matcher = self.ads.matcher
        self.shares = SharesService(settings.order)
        planner = self.planner = build_planner(settings, matcher)
        self.roster = Roster(state, planner, matcher)
        self._dependencies = Dependencies(state.ledger)
        self._scheduler = Scheduler(state, planner, matcher, self._dependencies)
        self._attempts = Attempts(state, planner, self.roster, self._scheduler)
        self._reports = Reports(state, planner, self.roster, self._attempts)
        links = Links(state)
        view = PolicyView(state, planner, self.roster, links)
        admission = offers.Offers(state, planner, view, links, self._scheduler, self._dependencies)
        self.hosts = HostRequests(state, planner, self.ads, self.roster, self._attempts)
        self._own_ads = OwnAds(state, self.ads)
        self._reservations = Reservations(
            state, planner, matcher, self.roster, self._attempts, self._dependencies
        )
        self._handlers: Handlers = {
            **admission.handlers(),
            **steering.Steering(
                state, self.roster, self._attempts, self._dependencies, admission, RollCalls(state, links)
            ).handlers(),
            **self._reports.handlers(),
            **self.hosts.handlers(),
            **self.ads.handlers(),
            **self.shares.handlers(),
            **self._reservations.handlers(),
            **why.Why(state, planner, self._scheduler, self._dependencies, admission).handlers(),
        }
        self._kept_house_ms = 0
        self._resume(snapshot)
        self.delegation = Delegation(
            state, planner, self._scheduler, admission, self._attempts, self.roster, view, links
        )
        self._handlers |= self.delegation.handlers()
        self._handlers |= self.delegation.reporting.extending(self._handlers[WHY], self._handlers[DRY_RUN])

    def _resume(self, snapshot: Snapshot) -> None:
        if snapshot.shares:
            self.shares.restore(snapshot.shares)
        for record in snapshot.hosts:
            self.roster.add(record)
        self.ads.restore(snapshot.ads, self.state.now_ms)
        self.planner.registry.load(snapshot.reservations, self.state.now_ms)
        for task in snapshot.tasks:
            if task.state is State.RUNNING:
                self._attempts.resume(task)
        self._scheduler.update(snapshot.jobs, snapshot.tasks)

    def recalls(self, request: Request, history: History) -> list[Recall]:
        """What the driver must read into the turn's history. Ask again once it has: one job names others."""
        unfinished = self.state.ledger.jobs
        return [
            recall
            for recall in _named_by(request.body, history)
            if recall.which is not Which.NONE or recall.job_id not in unfinished
        ]

    def handle(self, turn: Turn) -> Effects:
        return self.end_turn(self.begin_turn(turn))

    def begin_turn(self, turn: Turn) -> list[Answered]:
        """All that comes before planning. It is apart so that a driver with a clock can time the two."""
        state, ledger = self.state, self.state.ledger
        state.now_ms, state.listened_ms, ledger.history = turn.now_ms, turn.listened_ms, turn.history
        if turn.reconnected:
            self._reports.ask_everyone()
            self.delegation.on_return()
        answers = [self._answer(request) for request in turn.requests]
        if abs(turn.now_ms - self._kept_house_ms) >= state.settings.housekeeping_ms:
            self._keep_house(turn)
        return answers

    def end_turn(self, answers: list[Answered]) -> Effects:
        state, ledger = self.state, self.state.ledger
        wake_ms = self._plan()
        self.roster.flush()
        ended = ledger.flush(state.changes)
        state.changes.ads = self.ads.take_urgent()
        effects = Effects(state.changes, answers, state.messages, ended, state.notices, wake_ms)
        state.changes, state.messages, state.notices = Changes(), [], []
        return effects

    def _keep_house(self, turn: Turn) -> None:
        now_ms = self._kept_house_ms = self.state.now_ms
        self.ads.expire(now_ms)
        self._own_ads.renew(now_ms)
        self._reports.notice_silence(turn.waiting_logins)
        self.delegation.keep_house(self.ads, now_ms)
        self._dependencies.settle(now_ms)

    def _plan(self) -> int:
        """Start what can start, and return when to look again."""
        ledger, now_ms = self.state.ledger, self.state.now_ms
        self._reservations.tend()
        self._scheduler.end_back_offs()
        self._scheduler.update(ledger.changed_jobs.values(), ledger.changed_tasks.values())
        if self.delegation.hear_peers():
            self._dependencies.settle(now_ms)
            self._scheduler.update(ledger.changed_jobs.values(), ledger.changed_tasks.values())
        self.delegation.before_pass()
        planned = self.planner.plan(now_ms)
        for booking in planned.started:
            self._attempts.start(booking)
        expiry_ms = self.delegation.after_pass(planned.started)
        if self._scheduler.requeue_uneven(planned.started) or planned.unfinished:
            return now_ms
        timers = (
            self._kept_house_ms + self.state.settings.housekeeping_ms,
            planned.wake_ms,
            self._reservations.wake_ms(),
            self._scheduler.next_back_off_ms(),
            expiry_ms,
        )
        return min(timer for timer in timers if timer is not None)

    def _answer(self, request: Request) -> Answered:
        ledger = self.state.ledger
        changes_before = ledger.change_count
        try:
            return Answered(request, self._once(request))
        except BrokerError as error:
            return Answered(request, error=error)
        except Exception:
            if ledger.change_count != changes_before:
                raise  # half a change must never be committed
            self.state.notices.append(f"A fault in {request.operation.name}: {traceback.format_exc()}")
            return Answered(request, error=own_fault())

    def _once(self, request: Request) -> Any:
        state, key = self.state, request.receipt_key
        if key is None:
            return self._perform(request)
        receipt = state.changes.receipts.get(key) or state.ledger.history.receipts.get(key)
        if receipt is None:
            receipt = Receipt(request.fingerprint, msgspec.json.encode(self._perform(request)), state.now_ms)
            state.changes.receipts[key] = receipt
        elif receipt.fingerprint != request.fingerprint:
            raise BrokerError(
                "That request id was used for a different request. Choose a new id.", Code.CONFLICT
            )
        return msgspec.Raw(receipt.answer)

    def _perform(self, request: Request) -> Any:
        caller, operation, now_ms = request.caller, request.operation, self.state.now_ms
        result = self._handlers[operation](caller, request.body, now_ms)
        self._dependencies.settle(now_ms)
        if caller.is_admin and (operation is MERGE or (operation.once and operation is not OFFER)):
            text = msgspec.json.encode(request.body).decode()[:LONGEST_AUDIT_TEXT]
            self.state.changes.admin_actions.append(
                AdminAction(now_ms, caller.principal.name, operation.name, text)
            )
        return result


def _named_by(body: object, history: History) -> list[Recall]:
    try:
        if isinstance(body, Offer):
            return offers.recalls(body) if body.after else []
        if isinstance(body, Steer | Requeue | SendSignal | Update):
            return steering.recalls(body, history)
        if isinstance(body, OneJob):
            return why.recalls(body)
    except BrokerError:
        pass  # the handler meets the same fault, and answers with it
    return []
