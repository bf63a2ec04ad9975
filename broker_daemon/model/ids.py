"""Job ids as people write them: `123`, `123_4`, `123_[1-9]`."""

import re
from typing import NamedTuple

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.indices import Indices, format_indices, parse_indices
from broker_daemon.model.spelling import quoted

_SELECTOR = re.compile(r"([0-9]{1,18})(?:_(?:([0-9]+)|\[([^\]]+)\]))?")
_ID = re.compile(r"(?:[^\s,\[]|\[[^\]]*\]?)+")  # a comma within brackets does not split

# For scripts that need a task's id in digits: a 1, the job and the index. No job's own id gets that far.
TASK_NUMBER_TEMPLATE = "1%8{job}%7{task}"
MAX_NUMBERED_INDEX = 10**7 - 1
_TASK_NUMBER = re.compile("1([0-9]{8,10})([0-9]{7})")


class Selector(NamedTuple):
    """A whole job, or some tasks of an array."""

    job_id: int
    tasks: Indices | None = None

    @classmethod
    def parse(cls, text: str | int) -> "Selector":
        found = _SELECTOR.fullmatch(str(text).strip())
        if not found:
            raise BrokerError(
                f"{quoted(str(text))} is not a job id. Write 123, or for array tasks 123_4 or 123_[1-9]."
            )
        if numbered := _TASK_NUMBER.fullmatch(found[0]):
            return cls(int(numbered[1]), parse_indices(numbered[2]))
        tasks = found[2] or found[3]
        return cls(int(found[1]), parse_indices(tasks) if tasks else None)

    @property
    def only_index(self) -> int | None:
        if self.tasks and len(self.tasks) == 1 and self.tasks[0][0] == self.tasks[0][1]:
            return self.tasks[0][0]
        return None

    def __str__(self) -> str:
        if self.tasks is None or self.only_index is not None:
            return task_id(self.job_id, self.only_index)
        return f"{self.job_id}_[{format_indices(self.tasks)}]"


def task_id(job_id: int, index: int | None) -> str:
    return str(job_id) if index is None else f"{job_id}_{index}"


def task_number(job_id: int, index: int | None) -> str:
    """Like `task_id`, but all digits."""
    return (
        task_id(job_id, index) if index is None or index > MAX_NUMBERED_INDEX else f"1{job_id:08}{index:07}"
    )


def split_ids(text: str) -> list[str]:
    return _ID.findall(text)
