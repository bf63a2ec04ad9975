"""What hosts report, and their silence. The rules are in `protocol.agents`."""

from collections.abc import Container
from itertools import islice

from msgspec.structs import replace

from broker_daemon.core.attempts import RESTORED, STOP_CAUSES, Attempts, attempt_of
from broker_daemon.core.descriptions import MAX_AMOUNT
from broker_daemon.core.events import Handlers
from broker_daemon.core.roster import Host, Roster
from broker_daemon.core.state import SiteState
from broker_daemon.model.jobs import Attempt, State, Stopping
from broker_daemon.model.needs import Grant, Needs
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.model.units import parse_duration_s
from broker_daemon.planner.jobs import Booking
from broker_daemon.planner.planner import Planner
from broker_daemon.protocol.agents import HEARTBEAT_S, REPORT, Exit, Orders, Report, Running, Stop
from broker_daemon.protocol.envelope import Empty

# Two agents under one name must not take the host from each other by turns.
TAKEOVER_SILENCE_MS = 2500 * HEARTBEAT_S
_NOBODY = ""
_LONGEST_MESSAGE = 2000
_MOST_STRAYS = 10_000  # on one host
_MOST_USED = 2**50  # milliseconds, or KiB


def _bounded_exit(ended: Exit) -> Exit:
    """A host repeats its report until it is taken in, so nonsense in it is cut to size and not refused."""
    outcome = ended.outcome
    ended.outcome = replace(
        outcome,
        exit_code=outcome.exit_code and _within(outcome.exit_code, -(2**31), 2**31),
        signal=outcome.signal and _within(outcome.signal, 0, 255),
        message=outcome.message and outcome.message[:_LONGEST_MESSAGE],
        cpu_ms=_within(outcome.cpu_ms, 0, _MOST_USED),
        peak_memory_kb=_within(outcome.peak_memory_kb, 0, _MOST_USED),
    )
    return ended


def _bounded_stray(stray: Running) -> Running:
    resources = {name: min(amount, MAX_AMOUNT) for name, amount in stray.resources.items() if amount > 0}
    return replace(
        stray, resources=resources, time_limit_s=stray.time_limit_s and min(stray.time_limit_s, MAX_AMOUNT)
    )


def _within(number: int, lowest: int, highest: int) -> int:
    return min(max(number, lowest), highest)


class Reports:
    def __init__(self, state: SiteState, planner: Planner, roster: Roster, attempts: Attempts) -> None:
        self._state = state
        self._planner = planner
        self._roster = roster
        self._attempts = attempts
        # Attempts that a restore forgot, with the hosts that they have left, whatever late reports say.
        self._left: dict[int, set[str]] = {}

    def handlers(self) -> Handlers:
        return {REPORT: self._on_report}

    def ask_everyone(self) -> None:
        for host in self._roster.hosts.values():
            self._roster.orders(host).report_fully = True

    def notice_silence(self, waiting: Container[Principal]) -> None:
        settings = self._state.settings
        lease_ms = 1000 * parse_duration_s(settings.jobs.lease)
        for host in self._roster.hosts.values():
            silence_ms = self._roster.silence_ms(host)
            if silence_ms > 1000 * settings.silence_s and Principal(Kind.HOST, host.name) not in waiting:
                self._roster.set_contact(host, False, ": it is silent")
                if host.tasks and silence_ms > lease_ms:
                    self._attempts.lose_overdue(host)

    def _on_report(self, caller: Caller, report: Report, now_ms: int) -> Empty:
        host = self._roster.known(caller.principal.name)
        if report.heard > (host.epoch, host.sequence):  # it has obeyed a daemon whose clock was ahead
            host.epoch, host.sequence, host.asked_who = report.heard[0] + 1, 0, None
        for ended in report.exits:
            self._on_exit(host, ended)
        if report.journal != host.record.journal:
            if not self._switch_journal(host, report):
                return Empty()
        elif self._is_overtaken(host, report):
            return Empty()
        host.heard_listened_ms, host.heard_ms = self._state.listened_ms, now_ms
        host.clock_ms, host.asked_who = report.clock_ms, None
        self._roster.orders(host).forget += [ended.attempt for ended in report.exits]
        if report.leaving:
            self._roster.set_contact(host, False, ": its agent stopped")
        elif report.running is not None and report.heard[0] == host.epoch:
            self._reconcile(host, report, report.running)
        elif not host.in_contact:
            self._roster.orders(host).report_fully = True
        return Empty()

    def _on_exit(self, host: Host, ended: Exit) -> None:
        if self._state.is_forgotten(ended.attempt):
            self._left.setdefault(ended.attempt, set()).add(host.name)
        if ended.attempt in host.tasks:
            self._attempts.exited(host, _bounded_exit(ended))
        elif ended.attempt in host.strays:
            self._planner.release(host.strays.pop(ended.attempt), self._state.now_ms)
            self._roster.save_strays(host)

    def _is_overtaken(self, host: Host, report: Report) -> bool:
        """By a later report. Never for long: a virtual machine's clock goes back with a snapshot."""
        return report.clock_ms < host.clock_ms and self._roster.silence_ms(host) < TAKEOVER_SILENCE_MS

    def _switch_journal(self, host: Host, report: Report) -> bool:
        """Believe a new journal only once it has answered a fresh question, so that a late copy cannot."""
        if host.in_contact and self._roster.silence_ms(host) < TAKEOVER_SILENCE_MS:
            refusal = f"Another agent was running as host {host.name} a moment ago. Stop one of the two."
            self._roster.send_now(host, Orders(0, 0, report.journal, refusal=refusal))
            return False
        if host.asked_who is None or report.running is None or report.heard < (host.epoch, host.asked_who):
            self._roster.send_now(host, Orders(0, 0, _NOBODY, report_fully=True))
            host.asked_who = host.asked_who or host.sequence
            return False
        for task in list(host.tasks.values()):
            self._attempts.lose(
                host, task, f"Host {host.name} restarted, and has no record of the job's end."
            )
        self._roster.discard_orders(host)
        host.record.journal = report.journal
        self._roster.save(host)
        return True

    def _reconcile(self, host: Host, report: Report, running: list[Running]) -> None:
        by_attempt = {each.attempt: each for each in running}
        for task in list(host.tasks.values()):
            attempt = attempt_of(task)
            known = by_attempt.pop(attempt.id, None)
            if attempt.unconfirmed and known is None:
                self._attempts.lose(host, task, RESTORED)
                continue
            if known:
                host.seen_listened_ms.setdefault(attempt.id, self._state.listened_ms)
            if known is None or attempt.stopping or attempt.outcome:
                self._attempts.order(host, task)
            elif attempt.time_limit_s not in (None, known.time_limit_s):
                self._roster.orders(host).limits.append((attempt.id, attempt.time_limit_s or 0))
        for attempt_id in host.strays.keys() - by_attempt.keys():
            self._planner.release(host.strays.pop(attempt_id), self._state.now_ms)
        for stray in islice(by_attempt.values(), _MOST_STRAYS):
            if host.name not in self._left.get(stray.attempt, ()):
                self._meet_stray(host, _bounded_stray(stray))
        self._roster.save_strays(host)
        if host.unhealthy != report.unhealthy:
            host.unhealthy = report.unhealthy
            self._state.notices.append(f"Host {host.name} is {report.unhealthy or 'healthy again'}")
            self._roster.refresh(host)
        self._roster.set_contact(host, True)

    def _meet_stray(self, host: Host, stray: Running) -> None:
        """Stop an attempt that was fenced off, but not one that only our records lack. Book either."""
        if not self._state.is_forgotten(stray.attempt):
            self._roster.orders(host).stop.append(Stop(stray.attempt, "given up as lost"))
        elif stray.job_id in self._roster.cancelled_unseen:
            self._roster.orders(host).stop.append(Stop(stray.attempt, STOP_CAUSES[Stopping.CANCEL]))
        elif stray.attempt in self._left:
            self._roster.orders(host).stop.append(Stop(stray.attempt, STOP_CAUSES[None]))
        elif self._adopt(host, stray):
            return
        if stray.attempt not in host.strays and host.record.capacity:
            grants = (Grant(host.name, stray.resources),)
            host.strays[stray.attempt] = Booking(
                stray.job_id, _NOBODY, (), Needs(), grants, self._state.now_ms, stray.time_limit_s, 0.0
            )
            self._planner.resume(host.strays[stray.attempt])

    def _adopt(self, host: Host, stray: Running) -> bool:
        """Follow a task that was waiting in the restored backup, and has started since."""
        ledger, index = self._state.ledger, stray.index or 0
        job = ledger.jobs.get(stray.job_id)
        if job is None or job.note != RESTORED or job.spec.needs.resources:
            return False
        ledger.record(job, ((index, index, 1),))
        task = ledger.live_tasks(job.id).get(index)
        if task is None or task.state is not State.HELD:
            return False
        grants = (Grant(host.name, stray.resources),)
        attempt = Attempt(stray.attempt, stray.number, grants, self._state.now_ms, stray.time_limit_s)
        attempt.hosts_left, attempt.unconfirmed = (host.name,), True
        if stray.attempt in host.strays:
            self._planner.release(host.strays.pop(stray.attempt), self._state.now_ms)
        ledger.start(job, task, attempt)
        self._attempts.resume(task)
        return True
