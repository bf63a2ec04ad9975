"""The credential file: all that one principal needs to reach its site."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from broker_daemon.config.files import open_to_read, read_toml, replacing, toml_lines, write_private
from broker_daemon.config.locks import is_held
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Principal, checked_name

CLIENT_FILE = "client.toml"
CONFIG_VARIABLE = "BROKER_CONFIG"
SYSTEM_FOLDER = Path("/etc/broker")
TLS_PORT = 8883


class Login(Struct, frozen=True, kw_only=True):
    address: Annotated[str, Meta(min_length=1, max_length=255)]  # of the MQTT server
    port: Annotated[int, Meta(ge=1, le=65535)] = TLS_PORT
    site: str
    principal: str  # such as user.alice; also the MQTT user name
    password: Annotated[str, Meta(max_length=4096)]
    tls: bool = True
    local: bool = False  # of a `broker up`: good only while that holds the lock on this file
    ca: str | None = None  # PEM; without it the system's authorities are trusted
    file: str | None = None  # where this was read from; never written

    def __post_init__(self) -> None:
        checked_name(self.site, "site")
        Principal.parse(self.principal)

    def __repr__(self) -> str:
        return f"<Login {self.principal} at {self.address}:{self.port}>"

    def current(self) -> "Login":
        """What to connect with now: passwords, certificates and the port of a `broker up` all change."""
        if self.file is None:
            return self
        login, is_locked = _read(Path(self.file))
        if login.local and not is_locked:
            raise BrokerError(
                f"`broker up` is not running in {Path(self.file).parent}. Start it, then try again.",
                Code.UNREACHABLE,
            )
        return login

    def to_toml(self) -> str:
        fields = msgspec.structs.asdict(self) | {"file": None, "local": self.local or None}
        return toml_lines({key: value for key, value in fields.items() if value is not None})

    def save(self, path: Path, owner: tuple[int, int] | None = None) -> None:
        write_private(path, self.to_toml(), owner=owner)


def load_login(path: Path | str) -> Login:
    return _read(Path(path).absolute())[0]


def _read(path: Path) -> tuple[Login, bool]:
    with open_to_read(path) as file:
        login = read_toml(file, Login)
        return msgspec.structs.replace(login, file=str(path)), login.local and is_held(file.fileno())


@contextmanager
def offered_login(folder: Path, login: Login) -> Iterator[Path]:
    """Write the `client.toml` of a `broker up`. Leave this block before giving up the port.

    The lock is on the file itself, taken before the file gets its name. So a client can never pair
    a new start's lock with an old start's port, which a stranger may hold by now.
    """
    path = folder / CLIENT_FILE
    with ExitStack() as held:
        with replacing(path) as file:
            file.write(msgspec.structs.replace(login, local=True).to_toml().encode())
            lock = os.dup(file.fileno())
            held.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield path


def user_folder() -> Path:
    import platformdirs  # a command that was told its file does not pay for the import

    return platformdirs.user_config_path("broker")


def default_up_folder() -> Path:
    import platformdirs

    return platformdirs.user_state_path("broker")


def find_login(config: Path | str | None = None) -> Login:
    """The login in `config`, in $BROKER_CONFIG, in the usual folders, or of a `broker up`, in that order."""
    named = config or os.environ.get(CONFIG_VARIABLE)
    if named:
        path = Path(os.path.expanduser(named))
        return load_login(path / CLIENT_FILE if os.path.isdir(path) else path)
    if os.environ.get("BROKER_FOREIGN"):
        raise BrokerError(
            "This job came from another site, and its id means another job here. Name a login with --config.",
            Code.FORBIDDEN,
        )
    for folder in (user_folder(), SYSTEM_FOLDER, default_up_folder()):
        if os.path.exists(folder / CLIENT_FILE):
            return load_login(folder / CLIENT_FILE)
    raise BrokerError(
        "No broker was found. Start one for yourself with `broker up`, or save your cluster's credential "
        f"file as {user_folder() / CLIENT_FILE}, or name it with --config or {CONFIG_VARIABLE}.",
        Code.UNREACHABLE,
    )
