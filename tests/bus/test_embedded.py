import asyncio
import itertools
import random
import shutil

import pytest
from msgspec.structs import replace
from paho.mqtt.client import topic_matches_sub

from broker_daemon.bus import session
from broker_daemon.bus.embedded import EmbeddedServer
from broker_daemon.bus.failures import LoginRefused
from broker_daemon.bus.link import try_login
from broker_daemon.bus.mqtt import MqttBus
from broker_daemon.bus.router import Router, is_filter
from broker_daemon.config.login import find_login, offered_login
from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.envelope import MAX_MESSAGE_BYTES
from tests.support.needs import need
from tests.support.peers import peer


@pytest.fixture
async def server():
    async with EmbeddedServer() as server:
        yield server


def outsider(server):
    return MqttBus(server.login("local", "user.alice"))


def field(text):
    return len(text).to_bytes(2) + text.encode()


def packet(first_byte, body):
    return bytes([first_byte, len(body)]) + body


async def raw_client(server, logged_in=True):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    if logged_in:
        body = field("MQTT") + b"\x04\xc2\x00\x00" + field("id") + field("me") + field(server.token)
        writer.write(packet(0x10, body))
        assert await reader.readexactly(4) == b"\x20\x02\x00\x00"
    return reader, writer


async def is_cut_off(reader, writer):
    try:
        return await asyncio.wait_for(reader.read(), 10) == b""
    except ConnectionResetError:
        return True
    finally:
        writer.close()


@pytest.mark.parametrize("size", [0, 100, MAX_MESSAGE_BYTES])
async def test_inside_and_outside_hear_each_other(server, size):
    payload = random.Random(size).randbytes(size)
    async with (
        peer(server.bus(), "up/#") as daemon,
        peer(server.bus(), "down/+") as agent,
        peer(outsider(server), "down/#") as client,
    ):
        client.publish("up/a", payload)
        assert await daemon.receive() == ("up/a", payload)
        daemon.publish("down/b", payload)
        assert await agent.receive() == await client.receive() == ("down/b", payload)


async def test_only_the_token_logs_in(server):
    login = server.login("local", "user.alice")
    for password in ("", "wrong", server.token[:-1], "é"):
        with pytest.raises(LoginRefused):
            await try_login(replace(login, password=password))
    with pytest.raises(LoginRefused):
        await try_login(login, anonymous=True)


async def test_nothing_is_routed_before_a_login(server):
    async with peer(server.bus(), "#") as daemon:
        reader, writer = await raw_client(server, logged_in=False)
        writer.write(packet(0x30, field("sneaked") + b"x"))
        assert await is_cut_off(reader, writer)
        assert daemon.messages.empty()


async def test_a_silent_stranger_is_cut_off(server, monkeypatch):
    monkeypatch.setattr(session, "LOGIN_TIMEOUT_S", 0.01)
    assert await is_cut_off(*await raw_client(server, logged_in=False))


@pytest.mark.parametrize("logged_in", [False, True])
async def test_an_oversized_packet_is_refused_from_its_header(server, logged_in):
    reader, writer = await raw_client(server, logged_in)
    writer.write(b"\x30\xff\xff\xff\x7f" if logged_in else b"\x10\xff\xff\x7f")
    assert await is_cut_off(reader, writer)


async def test_garbage_disturbs_nobody_else(server, caplog):
    chance = random.Random(1)
    async with peer(outsider(server), "still/there") as client:
        for round_number in range(200):
            reader, writer = await raw_client(server, logged_in=round_number % 2)
            writer.write(packet(chance.randrange(256), chance.randbytes(chance.randrange(12))))
            writer.write_eof()
            await reader.read()
            writer.close()
        client.publish("still/there", b"yes")
        assert await client.receive() == ("still/there", b"yes")
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]


async def test_a_client_that_stops_reading_costs_bounded_memory(server, monkeypatch):
    monkeypatch.setattr(session, "MAX_UNSENT_BYTES", 2**20)
    reader, writer = await raw_client(server)
    writer.write(packet(0x82, b"\x00\x01" + field("flood") + b"\x00"))
    await reader.readexactly(5)
    async with peer(server.bus()) as daemon:
        for _ in range(100):
            daemon.publish("flood", bytes(2**20))
        await server.__aexit__()
    received = len(await reader.read())
    writer.close()
    assert 0 < received < 20 * 2**20


@pytest.mark.parametrize("quality", "012")
async def test_mosquitto_clients_work(server, quality):
    need(shutil.which("mosquitto_pub"), "mosquitto-clients is not installed")
    options = f"-h 127.0.0.1 -p {server.port} -u user.alice -P {server.token} -q {quality}".split()
    async with peer(server.bus(), "up") as daemon:
        sender = await asyncio.create_subprocess_exec("mosquitto_pub", *options, "-t", "up", "-m", "hello")
        assert await daemon.receive() == ("up", b"hello")
        assert await sender.wait() == 0
        listener = await asyncio.create_subprocess_exec(
            "mosquitto_sub", *options, "-t", "down/#", "-C", "1", "-W", "20", stdout=asyncio.subprocess.PIPE
        )
        printed = asyncio.create_task(listener.communicate())
        while not printed.done():
            daemon.publish("down/a", b"answer")
            await asyncio.wait([printed], timeout=0.01)
        assert printed.result()[0] == b"answer\n"


async def test_last_words_get_out_both_ways():
    async with EmbeddedServer() as server, peer(server.bus(), "up") as daemon:
        async with peer(outsider(server)) as client:
            client.publish("up", bytes(MAX_MESSAGE_BYTES))
        assert len((await daemon.receive())[1]) == MAX_MESSAGE_BYTES
        async with peer(outsider(server), "down") as client:
            daemon.publish("down", b"bye")
            await server.__aexit__()
            assert await client.receive() == ("down", b"bye")


async def test_a_client_follows_a_restart_to_its_new_port_and_token(tmp_path):
    async def serve_once(client):
        async with EmbeddedServer() as server, peer(server.bus(), "up") as daemon:
            with offered_login(tmp_path, server.login("local", "user.alice")):
                await client.until(up=True)
                client.publish("up", b"again")
                assert await daemon.receive() == ("up", b"again")

    with offered_login(tmp_path, EmbeddedServer(port=1).login("local", "user.alice")):
        pass
    async with peer(MqttBus(find_login(tmp_path)), up=False) as client:
        await serve_once(client)
        await serve_once(client)


async def test_whoever_takes_over_the_port_is_never_called(tmp_path):
    callers = []
    async with await asyncio.start_server(lambda *caller: callers.append(caller), "127.0.0.1", 0) as stranger:
        port = stranger.sockets[0].getsockname()[1]
        with offered_login(tmp_path, EmbeddedServer(port).login("local", "user.alice")):
            login = find_login(tmp_path)
        async with peer(MqttBus(login), up=False) as client:
            await client.until(up=False)
            assert "`broker up` is not running" in str(client.bus.problem)
    assert not callers


async def test_a_port_in_use_is_named(server):
    with pytest.raises(BrokerError, match=f"port {server.port}: Address already in use"):
        await EmbeddedServer(server.port).__aenter__()


def test_filters_match_as_in_paho():
    def paths(levels):
        return ["/".join(each) for depth in (1, 2, 3) for each in itertools.product(levels, repeat=depth)]

    filters = [each for each in paths(["a", "", "+", "#"]) if is_filter(each)]
    router, heard = Router(), []
    receivers = {each: lambda *_, each=each: heard.append(each) for each in filters}
    for each, receiver in receivers.items():
        router.add(each, receiver)
    for kept in (filters, filters[::2], []):
        for each in set(receivers) - set(kept):
            router.remove(each, receivers.pop(each))
        for topic in filter(None, paths(["a", "b", ""])):
            heard.clear()
            router.route(topic, b"")
            assert sorted(heard) == sorted(each for each in kept if topic_matches_sub(each, topic))
    assert not any(map(is_filter, ["", "a/#/b", "a+", "a/b#"]))
