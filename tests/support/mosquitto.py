"""A real Mosquitto on a free loopback port, with the settings, ACL and passwords that the product writes."""

import getpass
import secrets
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from broker_daemon.cluster import certificates, mosquitto
from broker_daemon.config.login import Login
from tests.support.needs import need

PROGRAM = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin:/usr/local/sbin")


def need_mosquitto():
    need(PROGRAM, "Mosquitto is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, what, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return result


class MosquittoProcess:
    """Runs inside `with`, on a settings file that someone else wrote."""

    def __init__(self, settings, prefix=()):
        need_mosquitto()
        self.settings = Path(settings)
        self.log = self.settings.with_suffix(".log")
        self.process = None
        self._prefix = prefix

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*self._prefix, PROGRAM, "-c", self.settings], stderr=log)
        try:
            wait_until(lambda: self._has_logged(" running"), "Mosquitto runs")
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def reload(self):
        before = self._has_logged("Reloading config")
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self._has_logged("Reloading config") > before, "Mosquitto reloads")

    def _has_logged(self, text):
        assert self.process.poll() is None, self.log.read_text()
        return self.log.read_text().count(text)


class Mosquitto(MosquittoProcess):
    """`with Mosquitto(tmp_path) as server:` then `server.login("user.alice")` for any principal.

    `daemon_login` and `probe_login` are the daemon's two. Each login's `.file` is its credential file.
    """

    def __init__(self, folder, site="lab", tls=False):
        self.folder = Path(folder) / "mosquitto"
        self.folder.mkdir(parents=True)
        super().__init__(self.folder / mosquitto.SETTINGS_FILE)
        self.site = site
        self.port = free_port()
        self._ca = self._make_certificates() if tls else None
        self._logins = {}
        self.acl = self.folder / mosquitto.ACL_FILE
        self.acl.write_text(mosquitto.acl_text(site))
        self.settings.write_text(
            mosquitto.settings_text(self.folder, self.port, getpass.getuser(), interface="127.0.0.1", tls=tls)
        )
        self.daemon_login, self.probe_login = self.logins(
            [mosquitto.daemon_principal(site), mosquitto.probe_principal(site)]
        )

    def login(self, principal):
        return self.logins([principal])[0]

    def logins(self, principals):
        new = [str(principal) for principal in principals if str(principal) not in self._logins]
        for principal in new:
            self._logins[principal] = self._issue(principal)
        if new:
            self._write_passwords()
        return [self._logins[str(principal)] for principal in principals]

    def revoke(self, principal):
        del self._logins[principal]
        self._write_passwords()

    def _issue(self, principal):
        path = self.folder / f"{principal}.toml"
        login = Login(
            address="127.0.0.1",
            port=self.port,
            site=self.site,
            principal=principal,
            password=secrets.token_hex(16),
            tls=self._ca is not None,
            ca=self._ca,
            file=str(path),
        )
        login.save(path)
        return login

    def _write_passwords(self):
        hashes = {name: mosquitto.password_hash(login.password) for name, login in self._logins.items()}
        (self.folder / mosquitto.PASSWORD_FILE).write_text(mosquitto.passwords_text(hashes))
        if self.process and self.process.poll() is None:
            self.reload()

    def _make_certificates(self):
        self.authority = certificates.make_authority(self.site)
        server = certificates.make_server_certificate(self.authority, ["127.0.0.1"])
        (self.folder / mosquitto.CERTIFICATE_FILE).write_text(server)
        return certificates.public_pem(certificates.certificates_in(self.authority))
