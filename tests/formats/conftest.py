import pytest

from broker_daemon.client.descriptions import source_of
from broker_daemon.formats.scripts import read_job_file


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads text as the file `job.sh`, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def read_text(text, *arguments, **overrides):
        return read_job_file(source_of("job.sh", text, arguments)._replace(overrides=overrides))

    return read_text


@pytest.fixture
def offer_of(read):
    """The one job of a script that has a directive for each of these lines."""

    def offer(mark, *lines, **overrides):
        (job,) = read(
            "".join(["#!/bin/sh\n", *(f"{mark} {line}\n" for line in lines), "true\n"]), **overrides
        ).jobs
        return job.offer

    return offer
