"""Installing the units in `units/`, fitted to where the programs and the settings really are."""

import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

from broker_daemon.cluster import accounts
from broker_daemon.cluster.folder import SYSTEM_STATE, ClusterFolder
from broker_daemon.config.files import write_private
from broker_daemon.config.login import SYSTEM_FOLDER
from broker_daemon.model.errors import BrokerError, Code

UNIT_FOLDER = Path("/etc/systemd/system")
DAEMON_UNIT = "broker-daemon.service"
MQTT_UNIT = "broker-mqtt.service"
AGENT_UNIT = "broker-agent.service"
JOBS_UNIT = "broker-jobs.service"
DAEMON_ACCOUNT = "broker"
MQTT_ACCOUNT = "mosquitto"
_BOOTED_MARK = Path("/run/systemd/system")  # as sd_booted(3) checks

Units = dict[str, str]  # the text of each, by name, in the order to start them


def head_units(folder: ClusterFolder, with_mqtt: bool) -> Units:
    place = _unit_path(folder.path)
    names = (MQTT_UNIT, DAEMON_UNIT) if with_mqtt else (DAEMON_UNIT,)
    units = {name: _unit(name, settings=place) for name in names}
    if folder.state != SYSTEM_STATE:
        usual = "StateDirectory=broker\nStateDirectoryMode=0700\n"
        units[DAEMON_UNIT] = units[DAEMON_UNIT].replace(usual, f"ReadWritePaths={folder.state}\n")
    return units


def host_units() -> Units:
    return {name: _unit(name, settings=str(SYSTEM_FOLDER)) for name in (JOBS_UNIT, AGENT_UNIT)}


def _unit(name: str, settings: str) -> str:
    text = (files(__package__) / "units" / name).read_text().replace(f" {SYSTEM_FOLDER}/", f" {settings}/")
    for program in ("broker", "mosquitto"):
        if f"/usr/bin/env {program} " in text:
            text = text.replace(f"/usr/bin/env {program} ", f"{_unit_path(_find(program))} ")
    return text


def _unit_path(path: Path) -> str:
    if any(mark in str(path) for mark in " \"'\\%$;"):
        raise BrokerError(f"The units cannot name {path}. Use a folder without spaces, quotes, %, $ or ;.")
    return str(path)


def _find(program: str) -> Path:
    folders = [os.path.dirname(sys.executable), *os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"]
    found = shutil.which(program, path=os.pathsep.join(folders))
    if found is None:
        raise BrokerError(f"The program {program} was not found. Install it first.", Code.NOT_FOUND)
    return Path(found).absolute()


def prepare(units: Units) -> None:
    """Check that the units can be installed, and make the accounts that they run as."""
    if not accounts.is_root():
        raise BrokerError("Only root can install services. Run this with sudo.", Code.FORBIDDEN)
    if not _BOOTED_MARK.is_dir():
        raise BrokerError(
            "systemd does not run this machine, so no service can be installed. "
            "Have your own supervisor start `broker serve --config FILE` or `broker agent --config FILE`."
        )
    for name, text in units.items():
        path = UNIT_FOLDER / name
        if path.exists() and path.read_text() != text:
            raise BrokerError(
                f"{path} exists, and differs from what would be installed. Move it away, and make "
                f"local changes with `systemctl edit {name}`.",
                Code.CONFLICT,
            )
    if MQTT_UNIT in units:
        _make_account(MQTT_ACCOUNT)
    if DAEMON_UNIT in units:
        _require_usable_by(_make_account(DAEMON_ACCOUNT))


def _make_account(name: str) -> accounts.Account:
    if accounts.find_account(name) is None:
        options = ["--system", "--user-group", "--home-dir", "/nonexistent", "--shell", "/usr/sbin/nologin"]
        _run([str(_find("useradd")), *options, name])
    account = accounts.find_account(name)
    assert account is not None
    return account


def _require_usable_by(account: accounts.Account) -> None:
    program, (user, group) = _find("broker"), accounts.ids_of(account)
    try:
        subprocess.run(
            [program, "--version"], user=user, group=group, extra_groups=[], capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        raise BrokerError(
            f"The account {account.pw_name} cannot run {program}. Install broker, and the Python that it "
            "uses, where every user can read them, such as in /opt/broker.",
            Code.FORBIDDEN,
        ) from None


def install(units: Units) -> None:
    for name, text in units.items():
        write_private(UNIT_FOLDER / name, text, mode=0o644)
    # Restarting the jobs' unit would end the jobs. The agent's unit starts it when needed.
    services = [name for name in units if name != JOBS_UNIT]
    _run(["systemctl", "daemon-reload"])
    _run(["systemctl", "enable", *services])
    try:
        _run(["systemctl", "restart", *services])
    except BrokerError as error:
        raise BrokerError(
            f"{error}\nAll is installed. Mend what `broker doctor` finds, and repeat that command.",
            Code.FAILED,
        ) from None


def _run(command: list[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise BrokerError(f"`{' '.join(command)}` failed: {result.stderr.strip()}", Code.FAILED)
