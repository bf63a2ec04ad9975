import asyncio
import json
import shutil
import socket
import ssl
import subprocess
import sys

import pytest

from broker_daemon.bus.failures import LoginRefused
from broker_daemon.bus.link import try_login
from broker_daemon.bus.mqtt import MqttBus
from broker_daemon.bus.proof import prove_acl
from broker_daemon.bus.tls import tls_context
from broker_daemon.cluster import certificates, mosquitto, systemd
from broker_daemon.cluster.folder import ClusterFolder
from broker_daemon.config.login import load_login
from broker_daemon.model.errors import Code
from tests.support.mosquitto import Mosquitto, MosquittoProcess, need_mosquitto, wait_until
from tests.support.needs import REPOSITORY, need
from tests.support.peers import peer


def contents(folder):
    return {path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}


def prove(folder):
    return prove_acl(load_login(folder.daemon_login), load_login(folder.probe_login))


def served_certificate(login):
    return certificates.certificates_in(ssl.get_server_certificate((login.address, login.port)))[0]


def own_certificate(place, name="127.0.0.1", days=30, authority=None):
    authority = authority or certificates.make_authority("campus")
    place.mkdir()
    (place / "ca").write_text(certificates.public_pem(certificates.certificates_in(authority)))
    (place / "pair").write_text(certificates.make_server_certificate(authority, [name], days))
    return ["--cert", place / "pair", "--key", place / "pair"]


async def test_what_init_writes_passes_the_proof(server, folder):
    await prove(folder)
    await try_login(load_login(folder.credential_of("user.ada")))


def test_the_certificate_passes_the_strict_checks_of_newer_pythons(server, folder):
    login = load_login(folder.daemon_login)
    context = tls_context(login)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with context.wrap_socket(
        socket.create_connection(("127.0.0.1", login.port)), server_hostname="localhost"
    ) as s:
        assert s.getpeercert()


def test_every_secret_is_private(init, broker, folder):
    init()
    broker("site", "add", "lyon")
    secrets = [
        path
        for path, content in contents(folder).items()
        if any(mark in content for mark in (b"PRIVATE KEY", b"password =", b"$7$"))
    ]
    assert len(secrets) == 7
    assert {path.stat().st_mode & 0o777 for path in secrets} == {0o600}
    assert b"PRIVATE" not in folder.credential_of("site.lyon").read_bytes()


def test_a_second_init_changes_nothing(init, folder):
    init()
    before = contents(folder)
    assert "already exists" in init(code=1).err
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--site", "a/b"], "cannot be the name of a site"),
        (["--admin", "#"], "cannot be the name of a user"),
        (["--address", "head:8883"], "without a port"),
        (["--listen", "1\nallow_anonymous true"], "takes an IP address"),
        (["--install"], "cannot enter"),  # pytest keeps its folders private
        (["--cert", "/dev/null", "--key", "/dev/null"], "holds no PEM certificate"),
    ],
)
def test_a_refused_init_leaves_nothing(init, folder, options, cause):
    assert cause in init(*options, code=1).err
    assert not folder.path.exists()


def test_hosts_come_and_go_by_the_range(init, broker, folder):
    init()
    broker("host", "add", "n[01-20]", "gpu1,gpu2")
    first = folder.credential_of("host.n01").read_text()
    again = json.loads(broker("host", "add", "n01", "n21", "--json").out)
    assert [row["password"] for row in again] == ["unchanged", "new"]
    assert folder.credential_of("host.n01").read_text() == first

    refused = broker("host", "remove", "n[02-21]", "gpu11", code=1)
    assert "Revoked 20 hosts" in refused.out
    assert "Did you mean 'gpu1'?" in refused.err
    assert [row["name"] for row in json.loads(broker("host", "list", "--json").out)] == [
        "gpu1",
        "gpu2",
        "n01",
    ]
    assert not folder.credential_of("host.n02").exists()


@pytest.mark.parametrize("name", ["../x", "a+", "a:b", "n[1-", "n[1-99999999]", "a\nb", ""])
def test_a_bad_name_adds_nobody(init, broker, folder, name):
    init()
    before = contents(folder)
    assert "bug" not in broker("user", "add", name, code=1).err
    assert contents(folder) == before


@pytest.mark.parametrize("command", [["remove"], ["add", "--replace"]])
async def test_revoking_cuts_open_connections_and_no_others(server, broker, folder, command):
    broker("user", "add", "alice", "bob")
    old = shutil.copy(folder.credential_of("user.alice"), folder.path.parent)
    async with (
        peer(MqttBus(load_login(old))) as alice,
        peer(MqttBus(load_login(folder.credential_of("user.bob"))), "broker/v1/lab/to/user.bob/x") as bob,
        peer(MqttBus(load_login(folder.daemon_login))) as daemon,
    ):
        assert broker("user", *command, "alice").err == ""
        await alice.until(up=False)
        await alice.until(up=False)
        assert alice.bus.problem.code is Code.FORBIDDEN
        daemon.publish("broker/v1/lab/to/user.bob/x", b"still here")
        assert (await bob.receive())[1] == b"still here"
        assert bob.changes.empty()


async def test_a_renewal_keeps_credentials_and_connections(server, broker, folder):
    login = load_login(folder.credential_of("user.ada"))
    old = served_certificate(login)
    async with peer(MqttBus(login)) as ada:
        broker("cert", "renew", "--address", "head.example.org")
        wait_until(lambda: served_certificate(login) != old, "the new certificate is served")
        assert certificates.names_in(served_certificate(login)) == [
            "127.0.0.1",
            "localhost",
            "head.example.org",
        ]
        await try_login(login)
        await asyncio.sleep(0)
        assert ada.changes.empty()


async def test_a_site_brings_its_own_certificates(init, broker, folder, tmp_path):
    authority = certificates.make_authority("campus")
    init(*own_certificate(tmp_path / "old", authority=authority), "--ca", tmp_path / "old" / "ca")
    assert not folder.authority.exists()
    assert "--cert and --key" in broker("cert", "renew", code=1).err
    for cause, options in {
        "not valid for '127.0.0.1'": own_certificate(tmp_path / "a", name="other", authority=authority),
        "expired": own_certificate(tmp_path / "b", days=0, authority=authority),
        "is not the key": [*own_certificate(tmp_path / "c")[:3], tmp_path / "old" / "pair"],
        "clients would not trust": own_certificate(tmp_path / "d"),
    }.items():
        assert cause in broker("cert", "renew", *options, code=1).err
    broker("cert", "renew", *own_certificate(tmp_path / "new", authority=authority))
    with MosquittoProcess(folder.mqtt_settings):
        await prove(folder)


async def test_a_site_brings_its_own_server(init, broker, folder, tmp_path):
    theirs = Mosquitto(tmp_path, tls=True)
    (tmp_path / "ca").write_text(theirs.daemon_login.ca)
    init("--own-server", "--port", theirs.port, "--ca", tmp_path / "ca")
    assert not folder.mqtt_settings.exists()
    assert "once your MQTT server has read" in broker("user", "add", "alice").err
    with theirs:
        with pytest.raises(LoginRefused):
            await prove(folder)
        for ours in (folder.passwords, folder.acl):
            shutil.copy(ours, theirs.folder)
        theirs.reload()
        await prove(folder)
        await try_login(load_login(folder.credential_of("user.alice")))


def test_commands_at_once_lose_no_login(init, folder):
    init()
    command = [sys.executable, "-c", "from broker_daemon.cli.main import main; main()", "host", "add"]
    running = [
        subprocess.Popen([*command, f"{row}[1-100]", "--dir", folder.path], stdout=subprocess.DEVNULL)
        for row in "ab"
    ]
    assert [each.wait() for each in running] == [0, 0]
    assert len(mosquitto.read_passwords(folder.passwords)) == 203


def test_systemd_accepts_the_units_as_shipped_and_as_installed(tmp_path):
    need(shutil.which("systemd-analyze"), "systemd is not installed")
    need_mosquitto()
    installed = systemd.head_units(ClusterFolder(tmp_path), with_mqtt=True) | systemd.host_units()
    for name, text in installed.items():
        (tmp_path / name).write_text(text)
    assert f"ReadWritePaths={tmp_path}/state" in installed[systemd.DAEMON_UNIT]
    for place in (REPOSITORY / "systemd", tmp_path):
        command = ["systemd-analyze", "verify", *(place / name for name in installed)]
        verdict = subprocess.run(command, capture_output=True, text=True)
        assert (verdict.returncode, "broker-" in verdict.stderr) == (0, False), verdict.stderr
