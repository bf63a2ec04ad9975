"""What the keeper and its shepherds say to each other."""

from broker_daemon.agent.messages import Tagged
from broker_daemon.model.jobs import Outcome
from broker_daemon.protocol.agents import RelayedCall, Start


class Run(Tagged):
    start: Start
    environment: bytes | None  # JSON; left out if it is that of the shepherd's last attempt
    script: bytes | None


class Interrupt(Tagged):
    why: str | None


class Finish(Tagged):
    """Kill all that is left."""


class Deliver(Tagged):
    number: int
    to_steps: bool


class Serve(Tagged):
    call: RelayedCall


ToShepherd = Run | Interrupt | Finish | Deliver | Serve


class Ended(Tagged):
    outcome: Outcome
    host_fault: bool = False
    finished_first: bool = False
    reusable: bool = False


class Served(Tagged):
    token: str
    payload: bytes  # a `CallResult`


FromShepherd = Ended | Served
