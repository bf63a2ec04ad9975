"""The variables that a job sees."""

import os
import re
import sys

import msgspec

from broker_daemon.agent.messages import Confinement
from broker_daemon.agent.shepherd.account import Account
from broker_daemon.agent.shepherd.failure import LaunchError
from broker_daemon.agent.shepherd.messages import Run
from broker_daemon.agent.shepherd.surroundings import Surroundings, attempt_mark
from broker_daemon.model.ids import task_id
from broker_daemon.model.needs import CPUS, MEMORY, Grant
from broker_daemon.model.ostext import from_wire
from broker_daemon.model.templates import expand
from broker_daemon.protocol.agents import Start
from broker_daemon.protocol.calls import LOCAL_ID_VARIABLE, SOCKET_VARIABLE

Environment = dict[bytes, bytes]

_HOSTFILE = ".broker-hosts"
_PE_HOSTFILE = ".broker-pe-hosts"
# What a job may have been given for the sake of a script that was written for another scheduler.
_PARENT_JOBS_VARIABLE = re.compile(
    rb"SLURM_(?!CONF$).*|SLURMD_NODENAME|SGE_.*|OAR_.*|JOB_ID|JOB_NAME|NSLOTS|NHOSTS|PE|PE_HOSTFILE"
)
_LOGIN_PATH = b"/usr/local/bin:/usr/bin:/bin"
_REMOTE_SHELL = os.fsencode(sys.executable) + b" -P -m broker_daemon.client.remote_shell"
# Open MPI 4 reads the first of each pair, and 5 the second.
_MPI_HOSTFILE = (b"OMPI_MCA_orte_default_hostfile", b"PRTE_MCA_prte_default_hostfile")
_MPI_SETTINGS = {
    b"OMPI_MCA_plm_rsh_agent": _REMOTE_SHELL,
    b"PRTE_MCA_plm_ssh_agent": _REMOTE_SHELL,
    b"OMPI_MCA_plm_rsh_no_tree_spawn": b"1",
    b"PRTE_MCA_plm_ssh_no_tree_spawn": b"1",
    b"OMPI_MCA_orte_keep_fqdn_hostnames": b"1",
    b"PRTE_MCA_prte_keep_fqdn_hostnames": b"1",
    # It would count the job's hardware threads as too few cores to bind to.
    b"OMPI_MCA_hwloc_base_binding_policy": b"none",
    b"PRTE_MCA_hwloc_default_binding_policy": b"none",
}


class Environments:
    """Makes each attempt's environment from the submitter's, of which the last is kept decoded."""

    def __init__(self, account: Account, confinement: Confinement, surroundings: Surroundings) -> None:
        self._confinement, self._surroundings = confinement, surroundings
        self._fixed = {
            b"BROKER_HOST": surroundings.setup.host.encode(),
            SOCKET_VARIABLE.encode(): surroundings.job_socket,
            b"CUDA_VISIBLE_DEVICES": ",".join(confinement.gpus).encode(),
        }
        name = os.fsencode(account.name)
        self._login = {b"HOME": account.home, b"SHELL": account.shell, b"USER": name, b"LOGNAME": name}
        self._login[b"PATH"] = _LOGIN_PATH
        self._digest: str | None = None
        self._submitted: Environment = {}

    def of(self, run: Run, directory: bytes, tmpdir: str) -> Environment:
        start = run.start
        environment = self._base(run).copy()
        environment[b"PWD"], environment[b"TMPDIR"] = directory, os.fsencode(tmpdir)
        if _needs_hostfile(start):
            hostfile = environment[b"BROKER_HOSTFILE"] = os.fsencode(f"{tmpdir}/{_HOSTFILE}")
            environment = _MPI_SETTINGS | dict.fromkeys(_MPI_HOSTFILE, hostfile) | environment
        if start.launch.variables:
            lookup = self._placeholders(start, tmpdir).get
            for name, template in start.launch.variables:
                environment[from_wire(name)] = from_wire(value := expand(template, lookup))
                if template and not value:  # such as the time limit of a job that has none
                    del environment[from_wire(name)]
        if start.item:
            environment.update(decode_variables(start.item.variables))
        environment.update(self._fixed)
        environment[b"BROKER_JOB_ID"] = b"%d" % start.users_job_id
        environment[LOCAL_ID_VARIABLE.encode()] = task_id(start.job_id, start.index).encode()
        if start.origin_job_id is not None:  # so that its id is not taken for one of this site's
            environment[b"BROKER_FOREIGN"] = b"1"
        if start.index is not None:
            environment[b"BROKER_TASK_ID"] = b"%d" % start.index
        environment[b"BROKER_CPUS"] = b"%d" % self._own(start, CPUS)
        environment.update([attempt_mark(self._surroundings.journal, start.attempt)])
        return environment

    def _base(self, run: Run) -> Environment:
        digest = run.start.launch.environment
        if run.environment is not None:
            submitted = decode_variables(msgspec.json.decode(run.environment, type=dict[str, str]))
            self._digest, self._submitted = digest, _without_parent_job(submitted)
        if digest is not None and digest != self._digest:
            raise LaunchError("its environment did not reach the host")
        return self._login if digest is None else self._submitted

    def _own(self, start: Start, resource: str) -> int:
        host = self._surroundings.setup.host
        return sum(grant.resources.get(resource, 0) for grant in start.grants if grant.host == host)

    def _placeholders(self, start: Start, tmpdir: str) -> dict[str, str]:
        return {
            "id": task_id(start.users_job_id, start.index),
            "job": str(start.users_job_id),
            "task": str(start.index or 0),
            "name": start.name,
            "user": start.user,
            "host": self._surroundings.setup.host,
            "cpus": str(self._own(start, CPUS)),
            "total_cpus": str(sum(grant.resources.get(CPUS, 0) for grant in start.grants)),
            "memory": str(self._own(start, MEMORY)),
            "gpus": str(len(self._confinement.gpus)),
            "gpu_ids": ",".join(self._confinement.gpus),
            "tmpdir": tmpdir,
            "hosts": ",".join(grant.host for grant in start.grants),
            "host_count": str(len(start.grants)),
            "hostfile": f"{tmpdir}/{_HOSTFILE}",
            "time_limit": "" if start.time_limit_s is None else str(start.time_limit_s),
            "attempt": str(start.number),
            "restarts": str(start.number - 1 or ""),
            "cpus_by_host": ",".join(str(grant.resources.get(CPUS, 0)) for grant in start.grants),
            "pe_hostfile": f"{tmpdir}/{_PE_HOSTFILE}",
        }


def decode_variables(variables: dict[str, str]) -> Environment:
    return {from_wire(name): from_wire(value) for name, value in variables.items()}


def _needs_hostfile(start: Start) -> bool:
    """Most jobs have one core, and are spared the making of a file that they would not read."""
    if len(start.grants) > 1 or start.grants[0].resources.get(CPUS, 0) > 1:
        return True
    return _mentions(start, "{hostfile}")


def _mentions(start: Start, placeholder: str) -> bool:
    return any(placeholder in value for _, value in start.launch.variables)


def hostfiles(start: Start) -> dict[str, bytes]:
    """By their names in TMPDIR."""
    files = {}
    if _needs_hostfile(start):
        lines = (f"{grant.host}\n" * _slots(grant) for grant in start.grants)
        files[_HOSTFILE] = "".join(lines).encode()
    if _mentions(start, "{pe_hostfile}"):  # as Grid Engine writes it
        lines = (f"{grant.host} {_slots(grant)} all.q@{grant.host} UNDEFINED\n" for grant in start.grants)
        files[_PE_HOSTFILE] = "".join(lines).encode()
    return files


def _slots(grant: Grant) -> int:
    return max(grant.resources.get(CPUS, 0), 1)


def _without_parent_job(environment: Environment) -> Environment:
    """A job that was submitted from inside another must not take that one's variables for its own."""
    environment.pop(b"BROKER_TASK_ID", None)
    environment.pop(b"BROKER_FOREIGN", None)
    if b"BROKER_JOB_ID" in environment:
        for name in list(filter(_PARENT_JOBS_VARIABLE.fullmatch, environment)):
            del environment[name]
    if hostfile := environment.pop(b"BROKER_HOSTFILE", None):
        for name, value in (_MPI_SETTINGS | dict.fromkeys(_MPI_HOSTFILE, hostfile)).items():
            if environment.get(name) == value:
                del environment[name]
    return environment
