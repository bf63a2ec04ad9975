"""The steps of one attempt, and the calls about them."""

import math
import resource
import signal
import time
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from broker_daemon.agent.channel import Poller
from broker_daemon.agent.shepherd.children import Children, OnExit
from broker_daemon.agent.shepherd.environment import Environment
from broker_daemon.agent.shepherd.failure import LaunchError
from broker_daemon.agent.shepherd.launch import as_session
from broker_daemon.agent.shepherd.step import Step
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.protocol import calls
from broker_daemon.protocol.envelope import Empty

Reply = Callable[[str, Struct | BrokerError], None]  # takes the call's token


class _Waiting(Struct):
    token: str
    step: Step
    request: calls.ReadStep | calls.WriteStep
    until: float


class Steps:
    def __init__(
        self,
        environment: Environment,
        patience_s: float,
        poller: Poller,
        children: Children,
        reply: Reply,
        on_job_exit: OnExit,
    ) -> None:
        self.is_closed = False  # to new steps
        self._environment, self._patience_s = environment, patience_s
        self._poller, self._children, self._reply, self._on_job_exit = poller, children, reply, on_job_exit
        self._heard_at = time.monotonic()
        self._open: dict[str, Step] = {}
        self._past: dict[str, BrokerError] = {}  # so that a repeated start runs nothing twice
        self._waiting: list[_Waiting] = []
        # Each step takes four of the shepherd's files, but must itself get the job's limit.
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files[1], most_files[1]))
        self._starter = partial(as_session, most_files)

    @property
    def any_open(self) -> bool:
        return bool(self._open)

    @property
    def job_step_is_open(self) -> bool:
        return any(step.request.ends_job and step.request.ends_with_client for step in self._open.values())

    def is_deserted(self, now: float) -> bool:
        return now > self._heard_at + self._patience_s

    def serve(self, token: str, request: calls.KeepAlive | calls.StepCall) -> None:
        """Replies now or later, or raises BrokerError."""
        now = self._heard_at = time.monotonic()
        step = self._open.get(request.step or "")
        if step:
            step.heard_at = now
        match request:
            case calls.StartStep() if not step:
                self._start(request, now)
            case calls.CloseStep() if step:
                self._close(request.step)
            case calls.KeepAlive() | calls.StartStep() | calls.CloseStep():
                pass
            case _ if not step:
                raise BrokerError("The job has no such step; it may have been given up.", Code.NOT_FOUND)
            case calls.ReadStep() | calls.WriteStep() if step:
                self._waiting.append(_Waiting(token, step, request, now + calls.LONG_POLL_S))
                return
            case calls.SignalStep() if step:
                step.send_signal(request.number, request.serial)
            case calls.ResizeStep() if step:
                step.resize(request.terminal)
        self._reply(token, Empty())

    def advance(self, now: float) -> float:
        """Answer the calls that can be. Returns when to look again."""
        waiting, self._waiting = self._waiting, []
        for call in waiting:
            if answer := call.step.answer(call.request, now_or_never=now >= call.until):
                self._reply(call.token, answer)
            else:
                self._waiting.append(call)
        for name, step in list(self._open.items()):
            if step.request.ends_with_client and now > step.heard_at + self._patience_s:
                self._close(name)
        return min((call.until for call in self._waiting), default=math.inf)

    def signal_all(self, number: int) -> None:
        for step in self._open.values():
            step.send_signal(number)

    def hang_up(self) -> None:
        """An interactive shell ignores TERM."""
        for step in self._open.values():
            if step.request.terminal:
                step.send_signal(signal.SIGHUP)

    def _start(self, request: calls.StartStep, now: float) -> None:
        if request.step in self._past:
            raise self._past[request.step]
        if self.is_closed:
            raise BrokerError("The job is ending.", Code.CONFLICT)
        if len(self._open) >= calls.MAX_STEPS:
            raise BrokerError(f"A job may run {calls.MAX_STEPS} steps at once on a host.", Code.TOO_LARGE)
        try:
            step = self._open[request.step] = Step(
                request, self._environment, self._starter, self._poller, now
            )
        except (LaunchError, OSError) as error:
            refusal = self._past[request.step] = BrokerError(f"Could not start: {error}.", Code.FAILED)
            if request.ends_job:
                self._on_job_exit(calls.COMMAND_NOT_RUN)
            raise refusal from None
        self._children.await_exit(step.pid, partial(self._on_exit, step))

    def _on_exit(self, step: Step, exit_code: int) -> None:
        step.note_exit(exit_code)
        if step.request.ends_job:
            self._on_job_exit(exit_code)

    def _close(self, name: str) -> None:
        self._open.pop(name).close()
        self._past[name] = _CLOSED


_CLOSED = BrokerError("That step has already run.", Code.CONFLICT)
