"""A shepherd's life, from the fork to its exit."""

import gc
import logging
import os
import signal
import socket
import sys
from typing import NoReturn

import msgspec

from broker_daemon.agent import processes
from broker_daemon.agent.channel import Channel, Poller
from broker_daemon.agent.messages import Confinement
from broker_daemon.agent.results import call_result
from broker_daemon.agent.shepherd import messages
from broker_daemon.agent.shepherd.account import settle_in
from broker_daemon.agent.shepherd.attempt import RunningAttempt, Workplace
from broker_daemon.agent.shepherd.children import kill_all_children
from broker_daemon.agent.shepherd.environment import Environments
from broker_daemon.agent.shepherd.failure import LaunchError
from broker_daemon.agent.shepherd.messages import Ended, Served, ToShepherd
from broker_daemon.agent.shepherd.output import read_output
from broker_daemon.agent.shepherd.scratch import SPARE_KEPT_S, Scratch
from broker_daemon.agent.shepherd.surroundings import Surroundings, tmpdir_prefix
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.protocol.agents import RelayedCall
from broker_daemon.protocol.calls import HostCall, ReadOutput

log = logging.getLogger(__name__)
_decoder: "msgspec.msgpack.Decoder[ToShepherd]" = msgspec.msgpack.Decoder(ToShepherd)
msgspec.json.Decoder(HostCall)  # looks at the types now, while whatever that imports can be read


def run_shepherd(keeper: socket.socket, confinement: Confinement, surroundings: Surroundings) -> NoReturn:
    try:
        gc.freeze()  # the keeper's objects must never close their files, whose numbers are reused here
        processes.close_files_except(keeper.fileno(), surroundings.shepherds_lock)
        os.chdir("/")
        os.setsid()  # for its jobs, one after another
        processes.become_subreaper()
        processes.take_name(b"broker-shepherd")
        _Shepherd(keeper, confinement, surroundings).run(surroundings.keeper_pid)
    except SystemExit:
        os._exit(0)  # it has cleared up after itself
    except Exception:
        log.exception("A shepherd failed")
    finally:
        os._exit(1)


def _leave(*_: object) -> None:
    """With the keeper gone nobody enforces a lease, so the job must end too."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit()


class _Shepherd:
    def __init__(self, keeper: socket.socket, confinement: Confinement, surroundings: Surroundings) -> None:
        self._poller = Poller()
        self._keeper = Channel(keeper, self._poller, _decoder, self._on_message, _leave)
        self._attempt: RunningAttempt | None = None
        setup = surroundings.setup
        self._scratch = Scratch(
            f"{setup.scratch}/{tmpdir_prefix(surroundings.journal, os.getpid())}", setup.host
        )
        self._workplace: Workplace | LaunchError
        try:
            account, gauge = settle_in(confinement, surroundings)
        except LaunchError as error:
            self._workplace = error
            return
        environments = Environments(account, confinement, surroundings)
        limit_mb = confinement.memory_limit_mb
        self._workplace = Workplace(
            setup, account, environments, self._scratch, limit_mb, gauge, self._poller, self._reply
        )

    def run(self, keeper_pid: int) -> None:
        signal.signal(signal.SIGTERM, _leave)
        processes.signal_at_parents_death(signal.SIGTERM)  # a change of user would have cleared it
        if os.getppid() != keeper_pid:
            _leave()
        try:
            while True:
                if self._attempt:
                    self._tend(self._attempt)
                elif not self._poller.run_once(SPARE_KEPT_S if self._scratch.path else None):
                    self._scratch.remove()
        finally:
            kill_all_children()
            self._scratch.remove()

    def _tend(self, attempt: RunningAttempt) -> None:
        while (wait_s := attempt.advance()) is not None:
            self._poller.run_once(wait_s)
        self._attempt = None
        self._keeper.send(attempt.conclude())

    def _on_message(self, message: ToShepherd) -> None:
        match message:
            case messages.Run():
                self._begin(message)
            case messages.Serve():
                try:
                    self._serve(message.call)
                except BrokerError as error:
                    self._reply(message.call.token, error)
            case messages.Interrupt() if self._attempt:
                self._attempt.interrupt(message.why)
            case messages.Finish() if self._attempt:
                self._attempt.finish()
            case messages.Deliver() if self._attempt:
                self._attempt.deliver(message.number, message.to_steps)

    def _begin(self, run: messages.Run) -> None:
        if isinstance(self._workplace, LaunchError):
            outcome = Outcome(Reason.LAUNCH_FAILED, message=str(self._workplace))
            self._keeper.send(Ended(outcome, self._workplace.host_fault, finished_first=True))
        else:
            self._attempt = RunningAttempt(run, self._workplace)
            self._attempt.begin()

    def _serve(self, call: RelayedCall) -> None:
        if isinstance(self._workplace, LaunchError):
            raise BrokerError(f"The host cannot act for {call.user}: {self._workplace}.", Code.FORBIDDEN)
        try:
            request = msgspec.convert(call.call, HostCall)
        except msgspec.ValidationError as error:
            raise BrokerError(f"Bad call: {str(error)[:300]}.") from None
        if isinstance(request, ReadOutput):
            self._reply(call.token, read_output(request, call, self._workplace.account.home))
        elif self._attempt:
            self._attempt.steps.serve(call.token, request)

    def _reply(self, token: str, answer: msgspec.Struct | BrokerError) -> None:
        self._keeper.send(Served(token, call_result(token, answer)))
