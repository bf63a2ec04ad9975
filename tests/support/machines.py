"""Throw-away machines: each has its own network, processes, host name, /etc, /run and /var.

Accounts, settings and services made in one vanish with it. The real root folder is read-only there.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.support.mosquitto import need_mosquitto
from tests.support.needs import REPOSITORY, need

HOMES = "/run/home"  # shared by all the machines
HEAD = "head.example.org"
FIRST_UID = 23001
_NAMESPACES = ["--net", "--mount", "--uts", "--pid"]
_PROGRAMS = Path(sys.executable).parent
_PATH = f"/run/bin:{_PROGRAMS}:/usr/sbin:/usr/bin:/sbin:/bin"

_BOOT = """
set -e
mount -t tmpfs -o mode=755 none /run
mkdir -p /run/etc/upper /run/etc/work /run/bin /run/systemd/system {homes} /run/root
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work none /etc
mount --bind {shared} {homes}
cp {repository}/tests/support/systemctl.py /run/bin/systemctl.py
printf '#!/bin/sh\\nexec %s /run/bin/systemctl.py "$@"\\n' {python} > /run/bin/systemctl
chmod 755 /run/bin/systemctl
umount --lazy /sys/fs/cgroup || true
{expose}
mount --rbind {temporary} {temporary}
mount -o remount,bind,ro /
rm -rf /etc/broker /etc/systemd/system/broker-*
echo {name} > /proc/sys/kernel/hostname
printf '127.0.0.1 localhost {name}\\n10.0.0.1 {head}\\n' > /etc/hosts
ip link set lo up
groupadd lab --force
{accounts}
echo booted
while true; do sleep 1000; done
"""


def need_machines():
    need_mosquitto()
    need(os.geteuid() == 0, "making namespaces and accounts needs root")
    need(all(shutil.which(name, path=_PATH) for name in ("ip", "unshare")), "iproute2 is not installed")
    works = subprocess.run(["unshare", *_NAMESPACES, "--fork", "true"], capture_output=True).returncode == 0
    need(works, "this container may not make namespaces")


def _exposing_commands():
    """Hide /var's state, and let every account reach Python and the project, even below /root."""
    needed = sorted({Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve(), REPOSITORY})
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 0o001}
    covered = sorted({Path("/var/lib"), Path("/var/log"), *closed})
    kept = [shlex.quote(str(path)) for path in needed if set(path.parents) & set(covered)]
    return "\n".join(
        [
            f"mkdir /run/kept{number}; mount --rbind {path} /run/kept{number}"
            for number, path in enumerate(kept)
        ]
        + [f"mkdir -p '{path}'; mount -t tmpfs -o mode=755 none '{path}'" for path in covered]
        + [f"mkdir -p {path}; mount --rbind /run/kept{number} {path}" for number, path in enumerate(kept)]
    )


class Machine:
    def __init__(self, name, shared, users):
        self.name = name
        accounts = [
            f"sed -i '/^{user}:/d' /etc/passwd /etc/shadow /etc/group /etc/gshadow\n"
            f"useradd -o -u {uid} -U -G lab -M -d {HOMES}/{user} {user}\n"
            f"install -d -m 700 -o {user} -g {user} {HOMES}/{user}"
            for uid, user in enumerate(users, FIRST_UID)
        ]
        script = _BOOT.format(
            name=name,
            head=HEAD,
            homes=HOMES,
            shared=shlex.quote(str(shared)),
            repository=shlex.quote(str(REPOSITORY)),
            temporary=shlex.quote(tempfile.gettempdir()),
            python=shlex.quote(sys.executable),
            expose=_exposing_commands(),
            accounts="\n".join(accounts),
        )
        self._holder = subprocess.Popen(
            ["unshare", *_NAMESPACES, "--fork", "--mount-proc", "--kill-child", "sh", "-c", script],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={"PATH": _PATH},
            umask=0o022,
        )

    def __enter__(self):
        assert self._holder.stdout.readline() == b"booted\n", self._holder.communicate()[1]
        self.pid = psutil.Process(self._holder.pid).children()[0].pid
        return self

    def __exit__(self, *_):
        os.kill(self.pid, 9)  # the kernel then ends every process of the machine
        self._holder.communicate()

    def path(self, inside):
        return Path(f"/proc/{self.pid}/root{inside}")

    def run(self, command, user="root", code=0, stdin=None):
        """Run a shell command in the user's home. With `code=None` any exit code will do."""
        home = "/run/root" if user == "root" else f"{HOMES}/{user}"
        result = subprocess.run(
            [
                *("nsenter", "--target", str(self.pid), *_NAMESPACES),
                *("setpriv", "--reuid", user, "--regid", user, "--init-groups"),
                *("sh", "-c", f"cd {home} || exit; {command}"),
            ],
            env={"PATH": _PATH, "HOME": home, "USER": user},
            input=stdin or "",
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert code in (None, result.returncode), f"{command}\n{result.stdout}{result.stderr}{self.logs()}"
        return result

    def logs(self):
        return "".join(f"\n{log.name}:\n{log.read_text()}" for log in self.path("/var/log").glob("*.service"))

    def configure_network(self, *commands):
        subprocess.run(
            ["nsenter", "--target", str(self.pid), "--net", "ip", "-batch", "-"],
            input="\n".join(commands),
            text=True,
            env={"PATH": _PATH},
            check=True,
        )


@contextmanager
def machines(shared, hosts, users):
    """A head node and compute hosts on one switch, all with the same users, who are in the group `lab`."""
    need_machines()
    shared.chmod(0o755)
    with ExitStack() as stack:
        head, *others = [stack.enter_context(Machine(name, shared, users)) for name in ("head", *hosts)]
        head.configure_network(
            "link add name switch type bridge", "address add 10.0.0.1/24 dev switch", "link set switch up"
        )
        for number, host in enumerate(others, 2):
            head.configure_network(
                f"link add name {host.name} type veth peer name eth0 netns {host.pid}",
                f"link set {host.name} master switch up",
            )
            host.configure_network(f"address add 10.0.0.{number}/24 dev eth0", "link set eth0 up")
        yield head, *others
