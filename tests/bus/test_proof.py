import pytest

from broker_daemon.bus import proof
from broker_daemon.bus.mqtt import MqttBus
from broker_daemon.bus.proof import ProvenBus, prove_acl
from broker_daemon.model.errors import BrokerError, Code
from tests.support.mosquitto import Mosquitto
from tests.support.peers import peer

SITE = "broker/v1/lab"


def without(server, word):
    lines = server.settings.read_text().splitlines(keepends=True)
    server.settings.write_text("".join(line for line in lines if not line.startswith(word)))


@pytest.mark.parametrize(
    ("extra_rule", "deed"),
    [
        (f"pattern write {SITE}/from/#", f"write to {SITE}/from/user."),
        (f"pattern write {SITE}/to/#", f"write to {SITE}/to/"),
        (f"pattern read {SITE}/to/#", f"read {SITE}/to/user."),
        (f"pattern read {SITE}/from/#", f"read {SITE}/from/"),
        ("pattern readwrite #", "write to"),
    ],
)
async def test_each_hole_in_the_acl_is_found(tmp_path, extra_rule, deed):
    server = Mosquitto(tmp_path)
    server.acl.write_text(f"{extra_rule}\n{server.acl.read_text()}")
    with server, pytest.raises(BrokerError, match=f"unsafe: it let daemon.lab.probe {deed}"):
        await prove_acl(server.daemon_login, server.probe_login)


async def test_anonymous_logins_are_found(tmp_path):
    server = Mosquitto(tmp_path)
    server.settings.write_text(server.settings.read_text().replace("anonymous false", "anonymous true"))
    with server, pytest.raises(BrokerError, match="accepted a login without a name"):
        await prove_acl(server.daemon_login, server.probe_login)


async def test_a_server_that_delivers_nothing_proves_nothing(tmp_path):
    server = Mosquitto(tmp_path)
    server.acl.write_text("pattern read elsewhere/%u\n")
    with server, pytest.raises(BrokerError, match="did not deliver a permitted message"):
        await prove_acl(server.daemon_login, server.probe_login, 2)


async def test_a_proof_ends_as_soon_as_the_server_does(tmp_path, monkeypatch):
    server, heard_before = Mosquitto(tmp_path), proof._Listener.heard_before
    server.acl.write_text("pattern read elsewhere/%u\n")

    def restart_first(listener, permitted):
        server.restart()
        return heard_before(listener, permitted)

    monkeypatch.setattr(proof._Listener, "heard_before", restart_first)
    with server, pytest.raises(BrokerError, match="hung up while"):
        await prove_acl(server.daemon_login, server.probe_login, 3600)


async def test_the_daemon_hears_nothing_from_a_server_that_returns_without_its_acl(tmp_path):
    with Mosquitto(tmp_path, tls=True) as server:
        safe, alice = server.settings.read_text(), server.login("user.alice")
        async with peer(ProvenBus(server.daemon_login, server.probe_login), f"{SITE}/from/#") as daemon:
            without(server, "acl_file")
            server.restart()
            async with peer(MqttBus(alice)) as forger:
                for _ in range(2):
                    while not daemon.bus.problem or daemon.bus.problem.code is not Code.FORBIDDEN:
                        await daemon.until(up=False)
                    forger.publish(f"{SITE}/from/user.bob/jobs/offer", b"forged")
                    assert await daemon.changes.get() is False
            assert "is unsafe" in str(daemon.bus.problem)

            server.settings.write_text(safe)
            server.restart()
            await daemon.until(up=True)
            async with peer(MqttBus(alice)) as client:
                client.publish(f"{SITE}/from/user.alice/jobs/offer", b"honest")
                assert (await daemon.receive())[1] == b"honest"
