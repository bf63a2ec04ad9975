"""Real sites in processes of their own: a `broker up`, or Mosquitto with a daemon and agents."""

import json
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from broker_daemon.client import AsyncClient, Client
from broker_daemon.config.files import toml_lines
from broker_daemon.config.login import load_login
from tests.support.mosquitto import Mosquitto, wait_until
from tests.support.needs import need

BROKER = [sys.executable, "-m", "broker_daemon"]
ME = pwd.getpwuid(os.geteuid()).pw_name


class Service:
    """One long-running `broker` command, which can be killed and started again."""

    def __init__(self, log, *arguments, ready=None, prefix=(), environment=None):
        self.log = Path(log)
        self.process = None
        self._command = [*prefix, *BROKER, *map(str, arguments)]
        self._environment = os.environ | (environment or {})
        self._ready = ready

    def start(self, wait=True):
        with self.log.open("a") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._environment
            )
        if wait and self._ready:
            self.wait_for_log(self._ready)

    def wait_for_log(self, text):
        def has_logged():
            found = text.encode() in self.log.read_bytes()[self._log_start :]
            assert found or self.process.poll() is None, self.log.read_text()
            return found

        wait_until(has_logged, f"{self.log.name} says {text!r}", timeout_s=60)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def reload(self):
        self._log_start = self.log.stat().st_size
        self.process.send_signal(signal.SIGHUP)


def keepers_of(folder):
    """The keepers that this test's agents started, known by their state folder."""
    inside = f"{folder}{os.sep}"
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if any("broker_daemon.agent.keeper" in word for word in process.info["cmdline"] or ())
        and any(inside in word for word in process.info["cmdline"])
    ]


def _is_at_work(process):
    """An orphan stays a zombie until init collects it, which in a container can take seconds."""
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def end_jobs_under(folder):
    """Keepers and their jobs outlive a site on purpose. A keeper with no jobs left tidies up and goes."""
    keepers = keepers_of(folder)
    for _ in range(3):
        for keeper in keepers:
            with suppress(psutil.Error):
                for process in keeper.children(recursive=True):
                    with suppress(psutil.Error):
                        if process.uids().real != keeper.uids().real or "broker_daemon" not in str(
                            process.cmdline()
                        ):
                            process.kill()
        deadline = time.monotonic() + 1
        while (keepers := list(filter(_is_at_work, keepers))) and time.monotonic() < deadline:
            time.sleep(0.01)
    for keeper in keepers:
        with suppress(psutil.Error):
            keeper.kill()


class Site:
    """What both kinds share. `work` is a folder that every user can write to, and where commands run."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self._exits = ExitStack()

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self._exits)
            self.folder.mkdir(parents=True, exist_ok=True)
            self.work = Path(tempfile.mkdtemp(prefix="broker-test-"))  # pytest's own is closed to other users
            self.work.chmod(0o1777)
            self._exits.callback(shutil.rmtree, self.work, ignore_errors=True)
            self._exits.callback(end_jobs_under, self.folder)
            self._start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self._exits.close()

    def environment(self, user=None):
        return os.environ | {"BROKER_CONFIG": str(self.config(user))}

    def broker(self, *arguments, user=None, check=True, **options):
        """Run the real command. With `check`, it must succeed."""
        options = {"cwd": self.work, "env": self.environment(user), "text": True, "timeout": 120} | options
        words = [word if isinstance(word, bytes) else str(word) for word in arguments]
        done = subprocess.run([*BROKER, *words], capture_output=True, **options)
        assert not check or done.returncode == 0, done.stderr
        return done

    def json(self, *arguments, user=None):
        return json.loads(self.broker(*arguments, "--json", user=user).stdout)

    def client(self, user=None):
        return Client(config=self.config(user))

    def async_client(self, user=None):
        return AsyncClient(config=self.config(user))

    def login(self, user=None):
        return load_login(self.config(user))


class PersonalSite(Site):
    """`with PersonalSite(tmp_path) as site:` runs `broker up`. Its process is `site.up`."""

    def __init__(self, folder, cpus=4, daemon_toml="", agent_toml=""):
        super().__init__(folder)
        self.home = self.folder / "up"
        self.user = ME
        self.up = Service(self.folder / "up.log", "up", "--dir", self.home, "--cpus", cpus, ready="ready")
        self.daemon = self.up
        self._files = {"daemon.toml": daemon_toml, "agent.toml": agent_toml}

    def config(self, user=None):
        return self.home / "client.toml"

    def _start(self):
        self.home.mkdir(exist_ok=True)
        for name, text in self._files.items():
            if text:
                (self.home / name).write_text(text)
        self._exits.callback(self.up.kill)
        self.up.start()


class ClusterSite(Site):
    """`with ClusterSite(tmp_path, user) as site:` has `.mosquitto`, `.daemon` and `.agents[name]`.

    `user` submits unless a call names another login; the login `admin` is an admin.
    """

    def __init__(
        self, folder, user, hosts=("n1", "n2"), cpus=2, daemon_toml="", agent_toml="", name="lab", tls=False
    ):
        super().__init__(folder)
        self.user, self.name = user, name
        self.daemon_file = self.folder / "daemon.toml"
        self.agents = {}
        self._hosts, self._cpus, self._tls = hosts, cpus, tls
        self._daemon_toml, self._agent_toml = daemon_toml, agent_toml

    def config(self, user=None):
        return Path(self.mosquitto.login(f"user.{user or self.user}").file)

    def write_daemon_file(self, more=""):
        logins = {"login": self.mosquitto.daemon_login.file, "probe_login": self.mosquitto.probe_login.file}
        if "[metrics]" not in more:  # sites run side by side, and would all want the same port
            more += "\n[metrics]\nenabled = false\n"
        self.daemon_file.write_text(toml_lines({**logins, "state_dir": "state", "admins": ["admin"]}) + more)

    def add_agent(self, name, more=""):
        settings = self.folder / f"{name}.toml"
        login = self.mosquitto.login(f"host.{name}").file
        # The hosts share one machine, so they must not bind their jobs to the same cores.
        keys = {"login": login, "state_dir": name, "cpus": self._cpus, "bind_cores": False}
        settings.write_text(toml_lines(keys) + more)
        agent = self.agents[name] = Service(self.folder / f"{name}.log", "agent", "--config", settings)
        self._exits.callback(agent.kill)
        agent.start()

    def wait_for_hosts(self):
        with self.client() as client:
            wait_until(
                lambda: {host.name for host in client.hosts() if host.state != "down"} >= set(self.agents),
                "every host is up",
                timeout_s=60,
            )

    def _start(self):
        self.mosquitto = Mosquitto(self.folder, self.name, self._tls)
        self.mosquitto.logins([f"user.{self.user}", "user.admin", *(f"host.{name}" for name in self._hosts)])
        self._exits.enter_context(self.mosquitto)
        self.write_daemon_file(self._daemon_toml)
        self.daemon = Service(
            self.folder / "daemon.log", "serve", "--config", self.daemon_file, ready="ready"
        )
        self._exits.callback(self.daemon.kill)
        self.daemon.start(wait=False)
        for name in self._hosts:
            self.add_agent(name, self._agent_toml)
        self.daemon.wait_for_log("ready")
        self.wait_for_hosts()


@contextmanager
def unix_user():
    """A throw-away account, with a home and the extra group `users`."""
    need(os.geteuid() == 0 and shutil.which("useradd"), "only root can make Unix users")
    name = f"brk{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory(prefix="broker-home-") as homes:
        os.chmod(homes, 0o755)
        _edit_accounts(
            "useradd", "--create-home", "--base-dir", homes, "--groups", "users", "--no-log-init", name
        )
        try:
            yield name
        finally:
            _edit_accounts("userdel", "--force", name)


def _edit_accounts(*command):
    """Tests run side by side, and only one at a time can hold the lock on the password file."""
    wait_until(lambda: subprocess.run(command, capture_output=True).returncode == 0, f"{command[0]} succeeds")
