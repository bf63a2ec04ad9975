"""Job throughput, latency, memory and restart: the broker beside each peer that is at hand, by turns.

HyperQueue takes part if it can be imported. Slurm and HTCondor are flooded with jobs, so they take part
only when named, by a command prefix that runs a program where they live: `--slurm env` for this
machine, or `--htcondor 'chroot /srv/condor'`. Each must be a test pool, idle, with 16 slots.
"""

import argparse
import importlib.util
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

CONTENDERS = Path(__file__).with_name("contenders")
FIGURES = {
    "drain_array": "Drain one array, jobs/s",
    "drain_separate": "Drain separate jobs, jobs/s",
    "one_idle": "One job from Python, idle, ms",
    "one_back_to_back": "One job from Python, back to back, ms",
    "one_command": "One job from the command line, ms",
    "submit_serial": "Submissions/s, one at a time",
    "submit_concurrent": "Submissions/s, concurrent",
    "memory": "Memory with 100,000 waiting, MiB",
    "restart": "Restart with 100,000 waiting, s",
    "command": "Cheapest command, ms",
    "listing": "List 10,000 jobs, ms",
}


def script(name, *arguments):
    return [sys.executable, str(CONTENDERS / f"{name}.py"), *arguments]


def elsewhere(prefix, name):
    """The peer's machine may not see our files, so the program travels as an argument."""
    shared, program = ((CONTENDERS / f"{each}.py").read_text() for each in ("measuring", name))
    install = (
        f"import sys, types; m = sys.modules['measuring'] = types.ModuleType('m'); exec({shared!r}, vars(m))"
    )
    return [*shlex.split(prefix), "python3", "-c", f"{install}\n{program}"]


def contenders(arguments):
    found = {"broker up": script("ours")}
    if shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin"):
        found["Mosquitto, TLS"] = script("ours", "--mosquitto")
    if shutil.which("cc"):
        found["5 ms fsync"] = script("ours", "--slow-disk")
    found["Bare Python"] = script("floor")
    if arguments.hyperqueue:
        found["HyperQueue"] = elsewhere(arguments.hyperqueue, "hyperqueue_peer")
    elif importlib.util.find_spec("hyperqueue"):
        found["HyperQueue"] = script("hyperqueue_peer")
    for name, prefix in (("Slurm", arguments.slurm), ("HTCondor", arguments.htcondor)):
        if prefix:
            found[name] = elsewhere(prefix, f"{name.lower()}_peer")
    return {name: command for name, command in found.items() if not arguments.only or name in arguments.only}


def measure(commands, rounds):
    samples = {name: {} for name in commands}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(CONTENDERS.parents[1]), *sys.path[1:]])}
    for number in range(1, rounds + 1):
        for name, command in commands.items():
            done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
            if done.returncode:
                sys.exit(f"{name} failed in round {number}.")
            figures = json.loads(done.stdout.splitlines()[-1])
            print(
                f"round {number}, {name}:",
                {key: short(value) for key, value in figures.items()},
                file=sys.stderr,
            )
            for key, value in figures.items():
                samples[name].setdefault(key, []).append(value)
    return samples


def short(value):
    return f"{float(f'{value:.3g}'):,g}"


def cell(values):
    return f"{short(statistics.median(values))} ({short(min(values))}-{short(max(values))})" if values else ""


def print_table(samples):
    print(f"| Median (range) | {' | '.join(samples)} |\n|{'---|' * (len(samples) + 1)}")
    for key, title in FIGURES.items():
        print(f"| {title} | {' | '.join(cell(figures.get(key)) for figures in samples.values())} |")


def plot(samples, path):
    from matplotlib.figure import Figure

    shown = ["drain_array", "one_idle", "submit_serial", "memory", "restart", "command"]
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    for key, axes in zip(shown, figure.subplots(3, 2).flat, strict=True):
        medians = {name: statistics.median(each[key]) for name, each in samples.items() if key in each}
        colours = [
            "#2b6cb0" if name in ("broker up", "Mosquitto, TLS", "5 ms fsync") else "#a0aec0"
            for name in medians
        ]
        axes.bar_label(
            axes.barh(list(medians), medians.values(), color=colours), map(short, medians.values()), padding=3
        )
        axes.set_title(
            f"{FIGURES[key]} ({'more' if '/s' in FIGURES[key] else 'less'} is better)", loc="left", size=10
        )
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.set_xticks([])
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--hyperqueue", metavar="PREFIX")
    parser.add_argument("--slurm", metavar="PREFIX")
    parser.add_argument("--htcondor", metavar="PREFIX")
    parser.add_argument(
        "--only", action="append", metavar="NAME", help="a column of the table; may be repeated"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    samples = measure(contenders(arguments), arguments.rounds)
    print_table(samples)
    if arguments.plot:
        plot(samples, arguments.plot)


if __name__ == "__main__":
    main()
