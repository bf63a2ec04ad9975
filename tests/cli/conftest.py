import pytest

from tests.support.commands import Commands
from tests.support.sites import PersonalSite


@pytest.fixture(scope="session")
def own_site(tmp_path_factory):
    """Not the site that other tests share, since these drain it and count its jobs."""
    settings = '[jobs]\nretry_delay = "0s"\n'
    with PersonalSite(tmp_path_factory.mktemp("commands"), daemon_toml=settings) as site:
        yield site


@pytest.fixture
def broker(own_site, capsys, monkeypatch, tmp_path):
    """Runs commands in an empty folder, and leaves no job unfinished."""
    monkeypatch.setenv("BROKER_CONFIG", str(own_site.config()))
    monkeypatch.chdir(tmp_path)
    commands = Commands(capsys)
    yield commands
    commands("cancel", "--all")
    commands.attempt("wait", "--all")
