"""Reaching a job's host: through the daemon, or from inside a job through its own host's agent."""

import asyncio
import math
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import closing
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from broker_daemon.model.errors import OUTAGES, BrokerError, Code
from broker_daemon.protocol.agents import CALL, JobCall
from broker_daemon.protocol.calls import LOCAL_ID_VARIABLE, LONG_POLL_S, SOCKET_VARIABLE, Call, LocalReply

if TYPE_CHECKING:
    from broker_daemon.client.connection import Connection

A = TypeVar("A")

Route = Callable[[JobCall], Awaitable[dict[str, Any]]]

_FIRST_PAUSE_S = 0.005
_LONGEST_PAUSE_S = 1.0


def through_daemon(connection: "Connection") -> Route:
    return lambda request: connection.call(CALL, request, held_s=LONG_POLL_S)


def enclosing_job(named: str | None = None) -> str | None:
    """The id for `through_agent` of the job that this process is part of, unless another is `named`."""
    job_id, index = os.environ.get("BROKER_JOB_ID"), os.environ.get("BROKER_TASK_ID")
    is_meant = named in (None, f"{job_id}_{index}" if index else job_id)
    return os.environ.get(LOCAL_ID_VARIABLE) if is_meant and SOCKET_VARIABLE in os.environ else None


async def through_agent(request: JobCall) -> dict[str, Any]:
    """The route from inside a job, which needs no credentials."""
    try:
        reader, writer = await asyncio.open_unix_connection("\0" + os.environ[SOCKET_VARIABLE])
    except (KeyError, ConnectionRefusedError):
        raise BrokerError("This is not inside a running job. Name one with --job.", Code.NOT_FOUND) from None
    except OSError as error:
        raise BrokerError(f"Cannot reach this host's agent: {error}.", Code.UNREACHABLE) from None
    with closing(writer):
        try:
            credentials = writer.get_extra_info("socket").getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, 12
            )
            if struct.unpack("iII", credentials)[1] not in (0, os.getuid()):
                raise BrokerError("The agent's socket is held by another user.", Code.FORBIDDEN)
            writer.write(msgspec.json.encode(request) + b"\n")
            reply = msgspec.json.decode(await reader.read(), type=LocalReply)
        except (OSError, msgspec.DecodeError):
            raise BrokerError("This host's agent went away.", Code.UNREACHABLE) from None
    if reply.error:
        raise BrokerError(reply.error.message, reply.error.code)
    return reply.result or {}


class JobHost:
    """One host of one job; by default its first."""

    def __init__(self, route: Route, job_id: str | int, host: str | None = None) -> None:
        self.job_id = job_id
        self._route, self._host = route, host

    async def ask(self, call: Call, answer: type[A], *, outage_s: float = 0, start_s: float = 0) -> A:
        """Keep trying through an outage of `outage_s`, and for `start_s` while the job has not started."""
        request = JobCall(self.job_id, msgspec.to_builtins(call), self._host)
        began = answered = monotonic()
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                return msgspec.convert(await self._route(request), answer)
            except msgspec.ValidationError as error:
                raise BrokerError(f"The host's answer cannot be read: {error}.", Code.FAILED) from None
            except BrokerError as error:
                deadline = answered + outage_s if error.code in OUTAGES else -math.inf
                if error.code is Code.NOT_STARTED:
                    answered, deadline = monotonic(), began + start_s
                if monotonic() >= deadline:
                    raise
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 1.5, _LONGEST_PAUSE_S)
