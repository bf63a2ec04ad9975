"""A tour of the broker on this machine: `make demo`. It leaves nothing behind."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

BROKER = [sys.executable, "-m", "broker_daemon"]


def say(text):
    print(f"\n# {text}", flush=True)


def broker(command, expect=0):
    print(f"$ broker {command}", flush=True)
    done = subprocess.run([*BROKER, *shlex.split(command)], stdout=subprocess.PIPE, text=True)
    print(done.stdout, end="", flush=True)
    if done.returncode != expect:
        sys.exit(f"The demo expected exit code {expect}, and got {done.returncode}.")
    return done.stdout.strip()


def start_site(folder):
    print("$ broker up --cpus 4 &", flush=True)
    command = [*BROKER, "up", "--dir", str(folder / "site"), "--cpus", "4"]
    with (folder / "site.log").open("a") as log:
        site = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
    for line in site.stdout:
        if "ready" in line:
            print(line, end="", flush=True)
            return site
    sys.exit((folder / "site.log").read_text())


def tour():
    say("The host has advertised itself.")
    broker("hosts")
    broker("ads list --type Machine --attributes Name,Cpus,Memory,OpSys")

    say("Run a command, and read its output.")
    job = broker("submit --wait -- uname -sm")
    broker(f"logs {job}")

    say("An array of 500 tasks, then a job that waits for all of them.")
    array = broker(
        "submit --array 1-500 --output squares/%a -- sh -c 'echo $((BROKER_TASK_ID * BROKER_TASK_ID))'"
    )
    total = broker(f"submit --after {array} --wait -- sh -c 'echo $(($(cat squares/* | paste -sd+ -)))'")
    broker(f"logs {total}")

    say("A job that no host could hold is refused, and one that waits can say why.")
    broker("submit --cpus 64 -- true", expect=1)
    long = broker(
        "submit --name long --cpus 3 --time 1h -- sh -c 'until [ -e go ]; do sleep 0.1; done; exit 7'"
    )
    wide = broker("submit --name wide --cpus 4 --time 10m -- true")
    broker(f"why {wide}")
    return long, wide


def main():
    with tempfile.TemporaryDirectory(prefix="broker-demo-") as name:
        folder = Path(name)
        os.chdir(folder)
        os.environ["BROKER_CONFIG"] = str(folder / "site" / "client.toml")
        say("One command starts an MQTT server, the daemon and an agent.")
        site = start_site(folder)
        try:
            long, wide = tour()
            say(f"Kill it all with SIGKILL. Job {long} ends meanwhile, and its exit code is not lost.")
            site.kill()
            site.wait()
            Path("go").touch()
            site = start_site(folder)
            broker(f"wait {wide}")
            broker("jobs")
        finally:
            subprocess.run([*BROKER, "cancel", "--state", "running,pending"], capture_output=True)
            site.terminate()
            site.wait()
    say(f"Now yours: {Path(sys.executable).parent / 'broker'} up")


if __name__ == "__main__":
    main()
