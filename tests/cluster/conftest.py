import pytest

from broker_daemon.cli.main import run_command_line
from broker_daemon.cluster.folder import ClusterFolder
from tests.support.mosquitto import MosquittoProcess, free_port


@pytest.fixture
def folder(tmp_path):
    return ClusterFolder(tmp_path / "etc")


@pytest.fixture
def broker(folder, capsys):
    """Runs a command on the folder, checks its exit code, and returns what it printed."""

    def run(*words, code=0):
        ending = run_command_line([*map(str, words), "--dir", str(folder.path)])
        printed = capsys.readouterr()
        assert ending == code, printed
        return printed

    return run


@pytest.fixture
def init(broker):
    def run(*options, code=0):
        place = [] if "--own-server" in options else ["--listen", "127.0.0.1"]
        usual = ["--site", "lab", "--address", "127.0.0.1", "--port", free_port(), "--admin", "ada"]
        return broker("init", *usual, *place, *options, code=code)

    return run


@pytest.fixture
def server(init, folder):
    init()
    with MosquittoProcess(folder.mqtt_settings) as server:
        yield server
