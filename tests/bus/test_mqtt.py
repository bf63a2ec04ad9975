import asyncio
import os
import signal
import socket

import aiomqtt
import pytest
from msgspec.structs import replace

from broker_daemon.bus import link
from broker_daemon.bus.mqtt import MqttBus
from broker_daemon.cluster import certificates
from broker_daemon.model.errors import Code
from broker_daemon.protocol.envelope import MAX_MESSAGE_BYTES
from tests.support.mosquitto import Mosquitto, free_port
from tests.support.peers import peer

REQUESTS = "broker/v1/lab/from/#"
ALICE = "broker/v1/lab/from/user.alice/x"


@pytest.fixture
def server(tmp_path):
    with Mosquitto(tmp_path, tls=True) as server:
        yield server


async def problem_of(login, timeout_s=30, **changes):
    async with peer(MqttBus(replace(login, file=None, **changes), timeout_s), up=False) as client:
        return client.bus.problem


async def test_all_that_was_published_before_a_stop_arrives_in_order(server):
    payloads = [b"%d" % number for number in range(3000)] + [os.urandom(MAX_MESSAGE_BYTES), b"last"]
    async with peer(MqttBus(server.daemon_login), REQUESTS) as daemon:
        async with peer(MqttBus(server.login("user.alice"))) as alice:
            for payload in payloads:
                alice.publish(ALICE, payload)
        assert [(await daemon.receive())[1] for _ in payloads] == payloads


async def test_it_returns_after_the_server_is_killed(server):
    login = server.login("user.alice")
    async with peer(MqttBus(server.daemon_login), REQUESTS) as daemon, peer(MqttBus(login)) as alice:
        server.kill()
        await alice.until(up=False)
        alice.publish(ALICE, b"dropped")
        server.start()
        await alice.until(up=True)
        await daemon.until(up=True)
        alice.publish(ALICE, b"heard")
        assert await daemon.receive() == (ALICE, b"heard")
        assert alice.bus.problem is None


async def test_retained_messages_are_ignored(tmp_path):
    server = Mosquitto(tmp_path)
    server.settings.write_text(server.settings.read_text().replace("retain_available false", ""))
    login = server.login("user.alice")
    with server:
        async with aiomqtt.Client(
            "127.0.0.1", server.port, username="user.alice", password=login.password
        ) as c:
            await c.publish(ALICE, b"stale", qos=1, retain=True)
            async with peer(MqttBus(server.daemon_login), REQUESTS) as daemon:
                await c.publish(ALICE, b"fresh")
                assert await daemon.receive() == (ALICE, b"fresh")


async def test_each_failure_names_its_cause(server):
    login = server.daemon_login
    stranger = certificates.public_pem(certificates.certificates_in(certificates.make_authority("other")))
    for changes, code, cause in [
        ({"password": "wrong"}, Code.FORBIDDEN, "wrong or was revoked"),
        ({"port": free_port()}, Code.UNREACHABLE, "nothing is listening"),
        ({"ca": stranger}, Code.FORBIDDEN, "is not trusted"),
        ({"ca": None}, Code.FORBIDDEN, "is not trusted"),
        ({"address": "localhost"}, Code.FORBIDDEN, "not valid for 'localhost'"),
        ({"ca": "nonsense"}, Code.INVALID, "does not hold a PEM certificate"),
        ({"tls": False}, Code.UNREACHABLE, "hung up"),
    ]:
        problem = await problem_of(login, **changes)
        assert (problem.code, cause in str(problem)) == (code, True), problem


@pytest.mark.parametrize("tls", [False, True])
async def test_a_mute_server_is_given_up(server, tls):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        problem = await problem_of(server.daemon_login, 0.05, port=mute.getsockname()[1], tls=tls)
    assert "does not answer" in str(problem)


async def test_stopping_breaks_off_a_handshake(server):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        login = replace(server.daemon_login, file=None, port=mute.getsockname()[1])
        running = asyncio.create_task(MqttBus(login, 3600).run([REQUESTS], print, bool))
        mute.settimeout(30)
        with (await asyncio.to_thread(mute.accept))[0] as client:
            client.settimeout(30)
            assert await asyncio.to_thread(client.recv, 1)  # its hello
            running.cancel()
            await asyncio.wait([running])
            while client.recv(2**16):  # until it hangs up
                pass
        await asyncio.wait_for(asyncio.get_running_loop().shutdown_default_executor(), 30)


async def test_a_stalled_server_costs_bounded_memory(server, monkeypatch):
    monkeypatch.setattr(link, "MAX_UNSENT_BYTES", 4 * 2**20)
    login = server.login("user.alice")
    async with peer(MqttBus(server.daemon_login), REQUESTS) as daemon, peer(MqttBus(login)) as alice:
        server.process.send_signal(signal.SIGSTOP)
        for _ in range(100):
            alice.publish(ALICE, bytes(2**20))
            await asyncio.sleep(0)
        server.process.send_signal(signal.SIGCONT)
        alice.publish(ALICE, b"last")
        arrived = 0
        while (await daemon.receive())[1] != b"last":
            arrived += 1
    assert 3 <= arrived < 30


async def test_a_failing_receiver_and_a_bad_topic_leave_it_up(server, caplog):
    login, heard = server.daemon_login, asyncio.Queue()
    topic = "broker/v1/lab/to/daemon.lab/x"

    def receive(_, payload):
        heard.put_nowait(int(payload))

    def start(is_up):
        for message in [(topic + "x" * 2**16, b"0"), (topic, b"no number"), (topic, b"7")]:
            bus.publish(*message)

    bus = MqttBus(login)
    running = asyncio.create_task(bus.run([topic], receive, start))
    assert await asyncio.wait_for(heard.get(), 20) == 7
    assert "Could not handle a message" in caplog.text
    running.cancel()
    await asyncio.wait([running])


async def test_it_can_be_stopped_at_any_moment_and_leaks_no_socket(server, caplog):
    async def start_and_stop(after_s):
        running = asyncio.create_task(MqttBus(server.daemon_login).run([REQUESTS], print, bool))
        await asyncio.sleep(after_s)
        running.cancel()
        await asyncio.wait([running], timeout=10)
        assert running.cancelled()

    before = len(os.listdir("/proc/self/fd"))
    for step in range(60):
        await start_and_stop(step * 0.0002)
    await asyncio.get_running_loop().shutdown_default_executor()
    assert len(os.listdir("/proc/self/fd")) <= before
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
