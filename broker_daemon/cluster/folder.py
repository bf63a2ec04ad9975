"""The head node's configuration folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from broker_daemon.cluster import mosquitto
from broker_daemon.config.daemon import DAEMON_FILE
from broker_daemon.config.files import write_private
from broker_daemon.config.login import SYSTEM_FOLDER
from broker_daemon.model.errors import BrokerError, Code

SYSTEM_STATE = Path("/var/lib/broker")


class ClusterFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = Path(os.path.abspath(path))
        self.daemon_settings = path / DAEMON_FILE
        self.daemon_login = path / "daemon-login.toml"
        self.probe_login = path / "probe-login.toml"
        self.authority = path / "authority.pem"
        self.authority_certificate = path / "ca.crt"
        self.credentials = path / "credentials"
        self.state = SYSTEM_STATE if path == SYSTEM_FOLDER else path / "state"
        self.mqtt = path / "mosquitto"
        self.mqtt_settings = self.mqtt / mosquitto.SETTINGS_FILE
        self.passwords = self.mqtt / mosquitto.PASSWORD_FILE
        self.acl = self.mqtt / mosquitto.ACL_FILE
        self.server_certificate = self.mqtt / mosquitto.CERTIFICATE_FILE

    def credential_of(self, principal: object) -> Path:
        return self.credentials / f"{principal}.toml"

    def require_set_up(self) -> None:
        if not self.daemon_login.exists():
            raise BrokerError(
                f"No cluster is set up in {self.path}. Run this on the head node after `broker init`, "
                "or name the folder with --dir.",
                Code.NOT_FOUND,
            )
        if not os.access(self.credentials, os.R_OK | os.W_OK):
            raise BrokerError(f"You may not use {self.credentials}. Run this with sudo.", Code.FORBIDDEN)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Commands take turns, or one could write back a password that another has just revoked."""
        self.require_set_up()
        descriptor = os.open(self.credentials, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def rewrite(path: Path, content: str) -> None:
    """Replace a file that a service reads, keeping its owner and mode."""
    status = path.stat()
    write_private(path, content, mode=status.st_mode & 0o777, owner=(status.st_uid, status.st_gid))
