import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from broker_daemon.cli.main import run_command_line
from broker_daemon.cluster import certificates, checks
from broker_daemon.store import schema
from tests.support.mosquitto import wait_until


@pytest.fixture
def doctor(folder, capsys):
    def run(*words):
        capsys.readouterr()
        code = run_command_line(["doctor", "--json", *map(str, words or ("--dir", folder.path))])
        found = {
            each["check"]: (each["verdict"], each["message"]) for each in json.loads(capsys.readouterr().out)
        }
        assert code == any(verdict == "problem" for verdict, _ in found.values())
        return found

    return run


@pytest.fixture
def daemon(server, folder, doctor):
    command = [Path(sys.executable).with_name("broker"), "serve", "--config", folder.daemon_settings]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: doctor()["daemon"][0] == "ok", "the daemon answers")
            yield process
        finally:
            process.kill()


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(checks, "DAEMON_PATIENCE_S", 0.05)


def says(finding, verdict, words):
    assert (finding[0], words in finding[1]) == (verdict, True), finding


def test_a_sound_site_passes_and_a_wrong_clock_is_noticed(daemon, doctor, folder, monkeypatch):
    found = doctor()
    says(found.pop("hosts"), "warning", "broker host add")
    del found["disk"]
    assert {verdict for verdict, _ in found.values()} == {"ok"}
    assert {"settings", "database", "connection", "certificate", "acl", "daemon", "clock"} <= found.keys()

    monkeypatch.setattr(checks, "time", SimpleNamespace(time=lambda: time.time() - 3600.2))
    says(doctor("--config", folder.credential_of("user.ada"))["clock"], "warning", "behind the head node")


def test_a_stopped_server_or_daemon_is_named(server, doctor, hasty):
    says(doctor()["daemon"], "problem", "broker serve")
    server.kill()
    says(doctor()["connection"], "problem", "nothing is listening")


def test_a_missing_acl_is_found(server, folder, doctor):
    folder.acl.write_text("pattern readwrite #\n")
    server.reload()
    says(doctor()["acl"], "problem", "is unsafe")


@pytest.mark.parametrize(("days", "verdict"), [(10, "warning"), (0, "problem")])
def test_the_end_of_a_certificate_is_announced_and_mended(
    server, folder, broker, doctor, hasty, days, verdict
):
    ending = certificates.make_server_certificate(folder.authority.read_text(), ["127.0.0.1"], days)
    folder.server_certificate.write_text(ending)
    server.restart()
    says(doctor()["certificate"], verdict, "broker cert renew")
    broker("cert", "renew")
    wait_until(lambda: doctor()["certificate"][0] == "ok", "the new certificate is served")


def test_mistakes_in_files_are_named(init, folder, doctor):
    init()
    folder.daemon_login.chmod(0o644)
    says(doctor()["credential"], "problem", "chmod 600")
    folder.daemon_settings.write_text(folder.daemon_settings.read_text().replace("admins", "admin"))
    says(doctor()["settings"], "problem", "Did you mean 'admins'?")
    says(doctor("--config", folder.path / "nothing.toml")["settings"], "problem", "No such file")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('[planner]\ndefault_queue = "none"', "none"),
        ('[peers.lyon]\nusers = {ann = "ada"}', "an admin"),
    ],
)
def test_settings_that_the_daemon_would_refuse_are_not_called_valid(init, folder, doctor, table, words):
    init()
    folder.daemon_settings.write_text(folder.daemon_settings.read_text() + table)
    says(doctor()["settings"], "problem", words)


def test_a_missing_login_at_a_peer_is_named(init, folder, doctor):
    init()
    with folder.daemon_settings.open("a") as settings:
        settings.write('[peers.lyon]\nlogin = "missing.toml"')
    says(doctor()["peer"], "problem", "missing.toml")


def test_a_bad_disk_or_database_is_found(init, folder, doctor, monkeypatch):
    init()
    path = folder.state / schema.DATABASE_NAME
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        schema.prepare(database, path)
    says(doctor()["database"], "ok", "sound")
    path.write_bytes(path.read_bytes()[:8192].ljust(path.stat().st_size, b"\xff"))
    says(doctor()["database"], "problem", "broker restore")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    says(doctor()["disk"], "problem", "Make room")


def test_the_folder_of_broker_up_is_understood(personal_site, doctor):
    found = doctor("--dir", personal_site.config().parent)
    assert [found[check][0] for check in ("database", "connection", "daemon", "hosts")] == ["ok"] * 4


def test_a_peers_user_who_is_mapped_to_no_account_is_named(init, folder, doctor):
    init()
    with folder.daemon_settings.open("a") as settings:
        settings.write('[peers.lyon]\nusers = {ann = "nobody", bob = "gest1"}')
    says(doctor()["accounts"], "problem", "maps users to gest1, which")


def test_a_server_with_too_few_files_for_its_logins_is_noticed(server, broker, doctor, hasty):
    psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_NOFILE, (150, 150))
    says(doctor()["open files"], "ok", "150 files")
    broker("host", "add", "n[1-60]")
    says(doctor()["open files"], "warning", "LimitNOFILE")
