"""Stands in for systemd on a throw-away machine: runs an installed unit's command as the unit's user.

It honours ExecStart, User, StateDirectory and Type=notify, and none of the sandbox.
"""

import os
import pwd
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def settings_of(unit):
    lines = Path("/etc/systemd/system", unit).read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line and not line.startswith("#"))


def main_process(unit):
    return psutil.Process(int(Path("/run", unit).read_text()))


def stop(unit):
    """Only the main process is signalled, as with KillMode=process."""
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        process = main_process(unit)
        process.terminate()
        deadline = time.monotonic() + 30
        while process.status() != psutil.STATUS_ZOMBIE:  # the machine's first process may never collect it
            if time.monotonic() > deadline:
                sys.exit(f"{unit} did not stop")
            time.sleep(0.01)


def reload(unit):
    main_process(unit).send_signal(signal.SIGHUP)


def start(unit):
    settings = settings_of(unit)
    account = pwd.getpwnam(settings.get("User", "root"))
    if "StateDirectory" in settings:
        state = Path("/var/lib", settings["StateDirectory"])
        state.mkdir(int(settings["StateDirectoryMode"], 8), exist_ok=True)
        os.chown(state, account.pw_uid, account.pw_gid)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox, open(f"/var/log/{unit}", "a") as log:
        inbox.bind(f"\0{unit}")
        inbox.settimeout(30)
        process = subprocess.Popen(
            settings["ExecStart"].split(),
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=[],
            cwd="/",
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "NOTIFY_SOCKET": f"@{unit}"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        Path("/run", unit).write_text(str(process.pid))
        while settings["Type"] == "notify" and b"READY=1" not in inbox.recv(4096):
            pass


if __name__ == "__main__":
    verb, *names = sys.argv[1:]
    for unit in (f"{name.removesuffix('.service')}.service" for name in names):
        if verb == "reload":
            reload(unit)
        if verb in ("stop", "restart"):
            stop(unit)
        if verb in ("start", "restart"):
            start(unit)
