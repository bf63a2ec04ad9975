"""Which of the options of `sbatch` and `srun` are obeyed, ignored and refused."""

from collections.abc import Iterable

from broker_daemon.formats.settings import NO_MAIL, Setting, Settings, Warnings, by_name

COMMON = """
    account|A= chdir|D= constraint|C= cpus-per-gpu= cpus-per-task|c= dependency|d= error|e= exclude|x=
    exclusive? export= gpus|G= gpus-per-node= gpus-per-task= gres= hold|H input|i= job-name|J= licenses|L=
    mem= mem-per-cpu= mem-per-gpu= mincpus= nice? nodefile|F= nodelist|w= nodes|N= ntasks|n= ntasks-per-gpu=
    ntasks-per-node= tasks-per-node= open-mode= output|o= overcommit|O partition|p= prefer= priority= quiet|Q
    reservation= signal= test-only time|t= use-min-nodes verbose|v
    acctg-freq= bb= bbf= begin|b= cluster-constraint= clusters|M= comment= container= container-id= contiguous
    core-spec|S= cores-per-socket= cpu-freq= deadline= delay-boot= distribution|m= extra= extra-node-info|B=
    gid= gpu-bind= gpu-freq= gpus-per-socket= gres-flags= hint= mail-type= mail-user= mcs-label= mem-bind=
    network= no-kill|k? ntasks-per-core= ntasks-per-socket= oversubscribe|s power= profile= propagate? qos|q=
    reboot sockets-per-node= spread-job switches= thread-spec= threads-per-core= time-min= tmp= uid= wckey=
"""
BATCH = """
    array|a= batch= export-file= get-user-env? ignore-pbs kill-on-invalid-dep= no-requeue parsable requeue
    wait|W wait-all-nodes= wrap=
"""

IGNORED = by_name(
    {
        NO_MAIL: "mail-type mail-user",
        "the broker keeps no such label": "comment extra mcs-label qos wckey",
        "the broker chooses and binds cores, memory and GPUs itself": (
            "accel-bind cores-per-socket cpu-bind cpu_bind extra-node-info gpu-bind gres-flags hint mem-bind "
            "ntasks-per-core ntasks-per-socket sockets-per-node threads-per-core"
        ),
        "the broker places jobs itself, and fills each host with tasks in turn": (
            "contiguous distribution network oversubscribe spread-job switches"
        ),
        "the broker does not tune or profile hosts": "acctg-freq cpu-freq delay-boot gpu-freq power profile",
        "jobs get their host's resource limits": "propagate",
        "scratch space is not counted": "tmp",
        "the job gets its whole time limit": "time-min",
        "a job that loses a host ends, and `scontrol requeue` always works": "requeue no-kill",
        "a job gets its submitter's environment, or with --export=NONE a login's basic one": "get-user-env",
    }
)
REFUSED = by_name(
    {
        "the broker has no start times or deadlines. Use --hold, or a reservation": "begin deadline",
        "start the container in the script": "container container-id",
        "the broker has no burst buffers. Copy the files in the script": "bb bbf",
        "BROKER_CONFIG chooses the cluster": "clusters cluster-constraint",
        "a job runs as its submitter": "uid gid",
        "no cores are set aside. Use --exclusive": "core-spec thread-spec",
        "use --gpus-per-node": "gpus-per-socket",
        "the broker does not reboot hosts": "reboot",
        "use --constraint": "batch",
        "use --export": "export-file",
    }
)
MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_PATHS = ("chdir", "error", "input", "output")
_SYNONYMS = {"tasks-per-node": "ntasks-per-node"}


class Options(Settings):
    def __init__(self, *layers: Iterable[Setting]) -> None:
        """Each layer wins over those before it: script, environment, command line."""
        kept: list[Setting] = []
        for layer in layers:
            latest = {_SYNONYMS.get(setting.name, setting.name): setting for setting in layer}
            memories = [latest[name] for name in MEMORY if name in latest]
            if len(memories) > 1:
                raise memories[1].refusal(f"it cannot go with {memories[0].spelling}. Keep one")
            if memories:
                kept = [setting for setting in kept if setting.name not in MEMORY]
            kept += (setting._replace(name=name) for name, setting in latest.items())
        super().__init__(kept)

    def discard(self, *names: str) -> None:
        for name in names:
            self.pop(name, None)

    def vet(self, warnings: Warnings) -> None:
        for name, setting in self.items():
            if name in REFUSED and (name, setting.value.lower()) != ("begin", "now"):
                raise setting.refusal(REFUSED[name])
            if (name, setting.value.lower()) == ("kill-on-invalid-dep", "no"):
                warnings.ignore(setting, "a job whose dependency can never be met is cancelled")
            if name in _PATHS and setting.place and "$" in setting.value:
                warnings.add(setting, "has a $, which stays as it is: no variable is filled in here")
            if name in IGNORED:
                warnings.ignore(setting, IGNORED[name])
