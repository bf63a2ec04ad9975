"""From a request as it was sent to the job as it is kept."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from broker_daemon import classad
from broker_daemon.core.dependencies import parse_dependency
from broker_daemon.core.sharing import shared
from broker_daemon.model import indices, ostext
from broker_daemon.model.attachments import digest_of
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.indices import Indices
from broker_daemon.model.jobs import Job, JobSpec, Launch
from broker_daemon.model.needs import Needs
from broker_daemon.model.spelling import quoted
from broker_daemon.model.units import parse_duration_s, parse_size_mb
from broker_daemon.planner.requests import parse_request
from broker_daemon.protocol.jobs import MAX_SCRIPT_BYTES, Offer, Wants

# An unfinished job's command stays in memory. Linux itself takes 2 MiB with the environment.
MAX_COMMAND_BYTES = 2**20
MAX_ENVIRONMENT_BYTES = 2**20
MAX_ITEM_BYTES = 2**16
MAX_AMOUNT = 10**9  # of MiB or seconds
_ARRAY = re.compile(r"([^%]*)(?:%\s*([0-9]{1,9})\s*)?")

# Fields that a request and a record name alike.
_COPIED = (
    *("cpus", "gpus", "resources", "queue", "parallel_environment"),
    *("exclusive", "require", "rank", "reservation"),
)
_LAUNCH_FIELDS = (
    *("command", "script", "environment", "directory"),
    *("stdout", "stderr", "stdin", "append", "umask", "early_signal"),
)


def needs_from(wants: Wants, base: Needs) -> Needs:
    """`base`, with whatever `wants` names."""
    if wants.memory is not None and wants.memory_per_cpu is not None:
        raise BrokerError("Give the memory either in all or for each cpu, not both.")
    named: dict[str, Any] = {
        field: value for field in _COPIED if (value := getattr(wants, field)) is not None
    }
    if wants.memory is not None:
        named.update(memory_mb=_amount(parse_size_mb(wants.memory), "memory"), memory_per_cpu_mb=None)
    if wants.memory_per_cpu is not None:
        named.update(memory_mb=None, memory_per_cpu_mb=_amount(parse_size_mb(wants.memory_per_cpu), "memory"))
    if wants.time is not None:
        named["time_limit_s"] = _amount(parse_duration_s(wants.time), "time limit")
    if wants.assets is not None:
        named["assets"] = tuple(sorted({name.lower(): n for name, n in wants.assets.items() if n}.items()))
    if wants.attributes is not None:
        named["attributes"] = tuple(sorted(map(_attribute, wants.attributes.items())))
    if wants.resources:
        named["cpus"] = _fewest_cores(wants.resources, wants.cpus)
    elif wants.cpus is not None and base.resources:
        named["resources"] = ()
    return replace(base, **named) if named else base


def _fewest_cores(requests: tuple[str, ...], named: int | None) -> int:
    cores = min(sum(group.fewest_cores for group in parse_request(text).groups) for text in requests)
    if named not in (None, 1, cores) and not any(
        group.is_elastic for group in parse_request(requests[0]).groups
    ):
        raise BrokerError("Give the cores either as cpus or within the resources (/core=N), not both.")
    return min(max(cores, named or 1), MAX_AMOUNT)


def _amount(amount: int, what: str) -> int:
    if not 0 < amount <= MAX_AMOUNT:
        raise BrokerError(f"The {what} is {'too large' if amount else 'zero'}. Leave it out for the default.")
    return amount


def _attribute(item: tuple[str, Any]) -> tuple[str, str]:
    try:
        return item[0], classad.unparse(classad.value_from_json(item[1]))
    except classad.ClassAdError as error:
        raise BrokerError(f"In the attribute {quoted(item[0])}: {error}") from None


def spec_from(offer: Offer, needs: Needs, owner: str, attachments: dict[str, bytes]) -> JobSpec:
    """What is too large to keep in memory goes to `attachments`, and the job holds its digest."""
    array, max_running = _array_of(offer)
    if array and offer.interactive:
        raise BrokerError("An interactive job cannot be an array.")
    return JobSpec(
        name=offer.name or _default_name(offer),
        needs=needs,
        launch=shared(_launch_from(offer, array, owner, attachments)),
        array=array,
        max_running=max_running,
        priority=offer.priority,
        after=tuple(dict.fromkeys(map(parse_dependency, offer.after))),
        retries=offer.retries,
        retry_memory_factor=offer.retry_memory_factor,
        sites=offer.sites,
        notify=offer.notify,
    )


def _array_of(offer: Offer) -> tuple[Indices | None, int | None]:
    if offer.array is None and offer.items is None:
        return None, None
    if offer.items == ():
        raise BrokerError("The list of tasks is empty.")
    found = _ARRAY.fullmatch(offer.array or "")
    if not found or (found[2] and not int(found[2])):
        raise BrokerError(
            f"Bad array {quoted(offer.array or '')}. After % comes the most tasks to run at once."
        )
    array = indices.parse_indices(found[1].strip() or (f"1-{len(offer.items)}" if offer.items else ""))
    if offer.items and indices.count(array) != len(offer.items):
        raise BrokerError(f"The array has {indices.count(array)} indices for {len(offer.items)} items.")
    return array, int(found[2]) if found[2] else None


def _default_name(offer: Offer) -> str:
    if offer.script is not None or not offer.command:
        return "interactive" if offer.interactive else "script"
    return ostext.readable(offer.command[0].rpartition("/")[2])[:256] or "job"


def _launch_from(offer: Offer, array: Indices | None, owner: str, attachments: dict[str, bytes]) -> Launch:
    def attach(value: Any, what: str, limit: int | None = None) -> str:
        content = msgspec.json.encode(value)
        if limit and len(content) > limit:
            raise BrokerError(f"The {what} is over the limit of {limit >> 20} MiB.", Code.TOO_LARGE)
        digest = digest_of(owner, content)
        attachments[digest] = content
        return digest

    _check_text(offer)
    environment = offer.environment
    if isinstance(environment, dict):
        environment = attach(environment, "environment", MAX_ENVIRONMENT_BYTES)
    items = dict(zip(indices.members(array), offer.items, strict=True)) if array and offer.items else None
    return Launch(
        command=tuple(map(shared, offer.command)),
        script=None if offer.script is None else attach(offer.script, "script", MAX_SCRIPT_BYTES),
        environment=shared(environment),
        items=attach(items, "list of tasks") if items else None,
        variables=tuple(offer.variables.items()) if offer.variables else (),
        directory=shared(offer.directory),
        stdout=offer.stdout,
        stderr=offer.stderr,
        stdin=offer.stdin,
        append=offer.append,
        umask=offer.umask,
        early_signal=offer.early_signal,
        interactive=offer.interactive,
    )


def _check_text(offer: Offer) -> None:
    runs_items = offer.items and all(item.arguments for item in offer.items)
    if not (offer.script or offer.interactive or runs_items or (offer.command and offer.command[0])):
        raise BrokerError(
            'The job has nothing to run. Give a "command", such as ["echo", "hi"], or a "script".'
        )
    if offer.directory is not None and not offer.directory.startswith("/"):
        raise BrokerError(f"The directory {quoted(offer.directory)} must be an absolute path.")
    if offer.early_signal and not (
        0 < offer.early_signal.number <= 64 and 0 <= offer.early_signal.before_s < 2**31
    ):
        raise BrokerError("An early signal needs a number from 1 to 64, and a time that is not negative.")
    kept = [*offer.command, offer.directory, offer.stdout, offer.stderr, offer.stdin]
    if offer.variables:
        kept += _variables(offer.variables)
    if _check_strings(kept) > MAX_COMMAND_BYTES:
        raise BrokerError("The command is over the limit of 1 MiB. Put it in a script.", Code.TOO_LARGE)
    if isinstance(offer.environment, dict):
        _check_strings(_variables(offer.environment))
    for item in offer.items or ():
        strings = [*item.arguments, item.stdout, item.stderr, item.stdin, *_variables(item.variables)]
        if _check_strings(strings) > MAX_ITEM_BYTES:
            raise BrokerError("A task's own arguments are over the limit of 64 KiB.", Code.TOO_LARGE)


def _variables(variables: dict[str, str]) -> list[str]:
    if "" in variables or "=" in "".join(variables):
        name = next(name for name in variables if not name or "=" in name)
        raise BrokerError(f"{quoted(name)} cannot be the name of an environment variable.")
    return [*variables, *variables.values()]


def _check_strings(strings: Iterable[str | None]) -> int:
    joined = " ".join(filter(None, strings))
    if "\0" in joined:
        for text in filter(None, strings):
            ostext.check_wire(text)
    return len(msgspec.json.encode(joined))


def wants_of(needs: Needs) -> Wants:
    """The reverse of `needs_from`, for a peer."""
    return Wants(
        **{field: getattr(needs, field) or None for field in _COPIED},
        memory=needs.memory_mb,
        memory_per_cpu=needs.memory_per_cpu_mb,
        time=needs.time_limit_s,
        assets=dict(needs.assets) or None,
        attributes={name: f"/Expr({text})/" for name, text in needs.attributes} or None,
    )


def offer_of(job: Job, needs: Needs, index: int) -> Offer:
    """One task as a peer is given it. The digests stand in for what the driver attaches."""
    spec, launch = job.spec, job.spec.launch
    return Offer(
        **asdict(wants_of(needs)),
        **{field: getattr(launch, field) for field in _LAUNCH_FIELDS},
        variables=dict(launch.variables) or None,
        name=spec.name,
        array=str(index) if spec.array else None,
        retries=spec.retries,
        retry_memory_factor=spec.retry_memory_factor,
    )
