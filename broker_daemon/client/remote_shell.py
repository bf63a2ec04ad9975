"""`python -m broker_daemon.client.remote_shell HOST WORD...`: inside a job, a stand-in for ssh.

As ssh does, it joins the words and gives them to a shell. Open MPI starts its daemons with it.
"""

import asyncio
import math
import sys

from broker_daemon.client.host_calls import JobHost, enclosing_job, through_agent
from broker_daemon.client.steps import running_step
from broker_daemon.client.streams import attach
from broker_daemon.model.errors import BrokerError

FAILED = 255  # as ssh has it


async def run_remotely(job_id: str, host: str, shell_text: str) -> int:
    target, command = JobHost(through_agent, job_id, host), ["/bin/sh", "-c", shell_text]
    async with running_step(target, command, ends_with_client=False, start_s=math.inf) as step:
        return await attach(step)


def main(arguments: list[str]) -> int:
    job_id = enclosing_job()
    try:
        if job_id is None or len(arguments) < 2:
            raise BrokerError("The remote shell works inside a job, and takes a host and a command.")
        return asyncio.run(run_remotely(job_id, arguments[0], " ".join(arguments[1:])))
    except BrokerError as error:
        print(f"broker: {error}", file=sys.stderr)
    except asyncio.CancelledError:
        pass
    return FAILED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
