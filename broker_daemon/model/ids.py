"""Job ids as people write them: `123`, `123_4`, `123_[1-9]`."""

import re
from typing import NamedTuple

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.indices import Indices, format_indices, parse_indices
from broker_daemon.model.spelling import quoted

_SELECTOR = re.compile(r"([0-9]{1,18})(?:_(?:([0-9]+)|\[([^\]]+)\]))?")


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
