"""The places where a reader types."""

import pytest

from broker_daemon.config.files import toml_lines
from tests.manual.terminal import Terminal
from tests.support.sites import ClusterSite, PersonalSite, end_jobs_under

# More than any example asks for. A host offers what its settings say, whatever it really has.
GPUS = ", ".join(f'{{id = "{number}", memory = "80G"}}' for number in range(32))
LARGE_HOST = toml_lines({"memory": "512G"}) + f"gpus = [{GPUS}]\n"


@pytest.fixture
def no_site(tmp_path):
    with Terminal(tmp_path) as terminal:
        yield terminal
    end_jobs_under(tmp_path)


@pytest.fixture
def own_site(tmp_path):
    """A terminal of someone who runs `broker up` on a large machine."""
    with (
        PersonalSite(tmp_path / "site", cpus=64, agent_toml=LARGE_HOST) as site,
        Terminal(site.work, site.config()) as terminal,
    ):
        yield terminal


@pytest.fixture
def cluster(tmp_path, submitter):
    """The site `lab`, with the large hosts n01 and n02."""
    with ClusterSite(
        tmp_path / "lab", submitter, ["n01", "n02"], 64, agent_toml=LARGE_HOST, tls=True
    ) as site:
        yield site


@pytest.fixture
def on_cluster(cluster):
    with Terminal(cluster.work, cluster.config()) as terminal:
        yield terminal
