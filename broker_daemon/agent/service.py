"""The agent: it advertises the host, and stands between the bus and the keeper."""

import asyncio
import logging
import os
import resource
from contextlib import closing, suppress

from broker_daemon.agent import messages
from broker_daemon.agent.advert import Advertiser, describe_host
from broker_daemon.agent.hardware import Hardware, survey
from broker_daemon.agent.health import check_health, watch_health
from broker_daemon.agent.link import KeeperLink, KeeperStarter
from broker_daemon.agent.local import JobSocket
from broker_daemon.agent.requests import Requests
from broker_daemon.bus import Bus
from broker_daemon.config.agent import AgentSettings
from broker_daemon.config.locks import locked_folder
from broker_daemon.core.host.inventory import Inventory
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Kind, Principal, checked_name
from broker_daemon.model.units import parse_duration_s
from broker_daemon.protocol.agents import CALLS_CHANNEL, ORDERS_CHANNEL
from broker_daemon.protocol.topics import from_topic, to_topic

KEEPER_PATIENCE_S = 1.0
RESTART_PAUSE_S = 0.2

log = logging.getLogger(__name__)


async def run_agent(
    settings: AgentSettings, bus: Bus, site: str, host_name: str, *, single_user: bool = False
) -> None:
    """Serve until cancelled; the jobs then run on. With `single_user` they all run as this process's user."""
    with locked_folder(settings.state_dir, "agent"):
        await _Agent(settings, bus, site, checked_name(host_name, "host"), single_user).run()


class _Agent:
    def __init__(self, settings: AgentSettings, bus: Bus, site: str, name: str, single_user: bool) -> None:
        self._settings, self._bus = settings, bus
        principal, hardware = Principal(Kind.HOST, name), survey(settings)
        self._setup = _setup_for(name, settings, hardware, single_user)
        self._requests = Requests(bus, site, principal)
        ad = describe_host(name, settings, hardware, single_user=single_user)
        every_s = parse_duration_s(settings.advertise_every)
        self._advertiser = Advertiser(ad, every_s, settings.scratch_dir, self._requests)
        self._job_socket = JobSocket(self._requests, self._owner_of, single_user=single_user)
        self._from_us = from_topic(site, principal)
        self._orders_topic = to_topic(site, principal, ORDERS_CHANNEL)
        self._calls_topic = to_topic(site, principal, CALLS_CHANNEL)
        self._link: KeeperLink | None = None
        self._welcomes: asyncio.Queue[messages.Welcome] = asyncio.Queue()
        self._has_left = asyncio.Event()
        self._owner_questions: dict[str, asyncio.Future[str | None]] = {}
        self._complaint: str | None = None

    async def run(self) -> None:
        settings = self._settings
        if settings.health_command:  # first, so that a sick host takes no job
            self._on_health(await check_health(settings.health_command))
        duties = [self._keep_keeper(), self._stay_on_bus(), self._advertiser.run()]
        if settings.health_command:
            every_s = parse_duration_s(settings.health_every)
            duties.append(watch_health(settings.health_command, every_s, self._on_health))
        tasks = [asyncio.create_task(duty) for duty in duties]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            await self._take_leave()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _take_leave(self) -> None:
        if self._link:
            self._link.send(messages.Leave())
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_left.wait(), KEEPER_PATIENCE_S)

    async def _stay_on_bus(self) -> None:
        welcome = await self._welcomes.get()
        if welcome.host != self._setup.host:
            raise BrokerError(
                f"Jobs of the host {welcome.host} still run from {self._settings.state_dir}. "
                "Wait for them, or give this agent another state_dir.",
                Code.CONFLICT,
            )
        log.info("Host %s: limits are enforced by %s", welcome.host, welcome.limits_enforced_by)
        topics = [self._orders_topic, self._calls_topic, self._requests.reply_topic]
        await self._bus.run(topics, self._on_bus_message, self._on_connection)

    async def _keep_keeper(self) -> None:
        starter = KeeperStarter(self._settings.state_dir.absolute())
        while True:
            with closing(await starter.connect(self._on_keeper_message)) as link:
                link.send(self._setup)
                link.send(messages.Health(self._complaint))
                self._link = link
                try:
                    with closing(await self._job_socket.serve(link.job_socket)):
                        await link.lost.wait()
                finally:
                    self._link = None
            log.warning("The keeper has gone. Starting another; any jobs that it held are lost")
            await asyncio.sleep(RESTART_PAUSE_S)

    def _tell_keeper(self, message: messages.ToKeeper) -> None:
        if self._link:
            self._link.send(message)

    def _on_bus_message(self, topic: str, payload: bytes) -> None:
        if topic == self._orders_topic:
            self._tell_keeper(messages.RelayOrders(payload))
        elif topic == self._calls_topic:
            self._tell_keeper(messages.RelayCall(payload))
        else:
            self._requests.on_reply(payload)

    def _on_connection(self, is_up: bool) -> None:
        if is_up:
            self._advertiser.renew_now()
            self._tell_keeper(messages.BusUp())

    def _on_keeper_message(self, message: messages.ToAgent) -> None:
        match message:
            case messages.Outgoing() if not self._has_left.is_set():
                self._bus.publish(f"{self._from_us}/{message.operation}", message.payload)
            case messages.Welcome():
                self._advertiser.ad["LimitsEnforcedBy"] = message.limits_enforced_by
                self._welcomes.put_nowait(message)
            case messages.DaemonHeard():
                if message.refusal:
                    log.error("The daemon gives this host no work: %s", message.refusal)
                self._advertiser.renew_now()  # a daemon that crashed may lack the ad
            case messages.RunBy():
                question = self._owner_questions.get(message.token)
                if question and not question.done():
                    question.set_result(message.user)
            case messages.Left():
                self._has_left.set()

    def _on_health(self, complaint: str | None) -> None:
        if complaint != self._complaint:
            log.warning("Health check: %s", complaint or "well again")
        self._complaint = complaint
        self._tell_keeper(messages.Health(complaint))

    async def _owner_of(self, job_id: int) -> str | None:
        token = os.urandom(8).hex()
        question: asyncio.Future[str | None] = asyncio.Future()
        self._owner_questions[token] = question
        self._tell_keeper(messages.WhoRuns(token, job_id))
        try:
            return await asyncio.wait_for(question, KEEPER_PATIENCE_S)
        except TimeoutError:
            raise BrokerError("The host is busy. Try again.", Code.BUSY) from None
        finally:
            del self._owner_questions[token]


def _setup_for(name: str, settings: AgentSettings, hardware: Hardware, single_user: bool) -> messages.Setup:
    if not settings.scratch_dir.is_dir():
        raise BrokerError(f"The agent's scratch_dir, {settings.scratch_dir}, is not a folder. Make it.")
    return messages.Setup(
        host=name,
        inventory=Inventory(hardware.cores, tuple(gpu.id for gpu in hardware.gpus)),
        gpu_devices={gpu.id: gpu.device for gpu in hardware.gpus if gpu.device},
        slots=hardware.cpus,
        scratch=str(settings.scratch_dir.absolute()),
        single_user=single_user,
        min_uid=settings.min_uid,
        cgroups=settings.cgroups,
        rlimits={
            kind: resource.RLIM_INFINITY if limit == "unlimited" else limit
            for kind, limit in settings.rlimits.items()
        },
        client_patience_s=parse_duration_s(settings.client_patience),
    )
