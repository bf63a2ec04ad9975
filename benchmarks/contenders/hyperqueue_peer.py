"""HyperQueue's PyPI wheel: its embedded server and one worker. It keeps its queue in memory only."""

import multiprocessing
import signal
import tempfile
from contextlib import contextmanager, suppress

from hyperqueue import Client, Job
from hyperqueue.cluster import LocalCluster, WorkerConfig
from measuring import DRAINED_JOBS, SLOTS, WAITING_JOBS, median_ms, poll, report, resident_mb, seconds


def serve(folder, worker, address):
    cluster = LocalCluster(folder, WorkerConfig(cores=SLOTS) if worker else None)
    address.put(str(cluster.cluster.server_dir))
    signal.pause()


@contextmanager
def server(worker):
    address = multiprocessing.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.Process(target=serve, args=(folder, worker, address))
        process.start()
        try:
            yield address.get(), process.pid
        finally:
            process.kill()
            process.join()


def no_op(tasks):
    job = Job()
    for _ in range(tasks):
        job.program(["/bin/true"], stdout=None, stderr=None)
    return job


def statuses(client, ids):
    """Its own wait looks once a second, so leave that after the first look."""
    seen = {}

    def look(jobs):
        seen.update(jobs)
        raise InterruptedError

    with suppress(InterruptedError):
        client.connection.wait_for_jobs(ids, look)
    return seen.values()


def run_jobs(client, jobs, tasks):
    ids = [client.submit(no_op(tasks)).id for _ in range(jobs)]
    every_s = 0.0005 if jobs * tasks == 1 else 0.01
    poll(lambda: all(each["completed"] for each in statuses(client, ids[-SLOTS:])), every_s)
    if jobs > SLOTS:
        poll(lambda: all(each["completed"] for each in statuses(client, ids)), every_s)
    return ids


def drain_rate(client, jobs, tasks):
    ids = []
    elapsed_s = seconds(lambda: ids.extend(run_jobs(client, jobs, tasks)))
    assert sum(each["finished"] for each in statuses(client, ids)) == DRAINED_JOBS
    return DRAINED_JOBS / elapsed_s


# Both start before any client does, since a client's threads would not survive the fork.
with server(worker=True) as (working, _), server(worker=False) as (idle, idle_process):
    client = Client(working)
    run_jobs(client, 1, SLOTS)
    figures = {
        "one_idle": median_ms(run_jobs, client, 1, 1, times=7, pause_s=0.3),
        "one_back_to_back": median_ms(run_jobs, client, 1, 1, times=20),
        "drain_array": drain_rate(client, 1, DRAINED_JOBS),
        "drain_separate": drain_rate(client, DRAINED_JOBS, 1),
    }
    client = Client(idle)
    rate = WAITING_JOBS / seconds(lambda: [client.submit(no_op(1)) for _ in range(WAITING_JOBS)])
    report(figures | {"submit_serial": rate, "submit_concurrent": rate, "memory": resident_mb(idle_process)})
