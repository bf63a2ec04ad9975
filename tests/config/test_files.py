from pathlib import Path
from typing import Literal

import pytest
from msgspec import Struct

from broker_daemon.config.files import load_toml, write_private
from broker_daemon.config.locks import folder_is_locked, locked_folder
from broker_daemon.model.errors import BrokerError


class Queue(Struct):
    slots: int = 1
    order: Literal["fair", "fcfs"] = "fair"


class Settings(Struct):
    folder: Path
    queues: tuple[Queue | str, ...] = ()
    named: dict[str, Queue | None] = {}


def load(tmp_path, content):
    (tmp_path / "a.toml").write_bytes(content)
    return load_toml(tmp_path / "a.toml", Settings)


def test_a_file_from_windows_reads_like_any_other(tmp_path):
    content = b'\xef\xbb\xbffolder = "/x"\r\n\r\n[[queues]]\r\nslots = 2\r\n'
    assert load(tmp_path, content) == Settings(Path("/x"), (Queue(2),))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Folder = '/x'", "Unknown key 'Folder'. Did you mean 'folder'?"),
        (b"[[queues]]\n[[queues]]\nslot = 1", "Unknown key 'queues[1].slot'. Did you mean 'slots'?"),
        (b"[named.gpu]\nzzz = 1", "Unknown key 'named.gpu.zzz'. The keys here are: slots, order."),
        (b"[[queues]]\norder = 'fare'", "'queues[0].order' cannot be 'fare'. Did you mean 'fair'?"),
        (b"[[queues]]\nslots = 'two'", "Expected `int`, got `str` for the key 'queues[0].slots'"),
        (b"folder = 1", "Expected a path in quotes, got `int` for the key 'folder'"),
        (b'folder = "a\\u0000"', "holds a NUL character"),
        (b"", "Missing key `folder`"),
        (b"\nfolder = /x", "line 2"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        ("folder = '/x'".encode("utf-16"), "not UTF-8"),
        (b"#" * 5 * 2**20, "too large"),
    ],
    ids=range(12),
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(BrokerError) as refusal:
        load(tmp_path, content)
    assert message in str(refusal.value)
    assert "a.toml" in str(refusal.value)


@pytest.mark.parametrize(
    ("written", "meant"), [("state", "state"), ("~/state", "home/state"), ("~no-one", "~no-one")]
)
def test_a_path_starts_from_the_files_folder_or_a_home(tmp_path, monkeypatch, written, meant):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert load(tmp_path, f'folder = "{written}"'.encode()).folder == tmp_path / meant


def test_a_private_file_replaces_a_link_and_leaves_its_target(tmp_path):
    (tmp_path / "target").write_text("kept")
    (tmp_path / "secret").symlink_to("target")
    write_private(tmp_path / "secret", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"target": "kept", "secret": "new"}
    assert (tmp_path / "secret").stat().st_mode & 0o777 == 0o600


def test_a_state_folder_has_one_holder(tmp_path):
    folder = tmp_path / "state"
    with locked_folder(folder):
        assert folder_is_locked(folder)
        with (
            pytest.raises(BrokerError, match=r"Another daemon \(process \d+\)"),
            locked_folder(folder, "daemon"),
        ):
            pass
    assert not folder_is_locked(folder)
    assert folder.stat().st_mode & 0o777 == 0o700
