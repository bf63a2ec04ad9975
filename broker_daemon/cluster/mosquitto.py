"""Mosquitto's three files, and making it read them again."""

import base64
import hashlib
import os
import signal
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from broker_daemon.bus import MAX_PACKET_BYTES, MAX_UNSENT_BYTES
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.protocol.topics import from_topic, to_topic

SETTINGS_FILE = "mosquitto.conf"
ACL_FILE = "acl"
PASSWORD_FILE = "passwords"
CERTIFICATE_FILE = "server.pem"

# Mosquitto's own default. Passwords are 192 random bits, so stretching adds nothing, and
# Mosquitto hashes in its only thread, for each login and for each open connection at a reload.
_HASH_ROUNDS = 101
_SALT_BYTES = 12


def daemon_principal(site: str) -> str:
    return f"daemon.{site}"


def probe_principal(site: str) -> str:
    """A login with no more rights than any user's, and a name that no user can have."""
    return f"daemon.{site}.probe"


def acl_text(site: str) -> str:
    return f"""\
# Each login writes and reads only below its own name, so a topic proves who spoke.
pattern write {from_topic(site, "%u", "#")}
pattern read {to_topic(site, "%u", "#")}

user {daemon_principal(site)}
topic read {from_topic(site, "#")}
topic write {to_topic(site, "#")}
"""


def settings_text(folder: Path, port: int, account: str, *, interface: str = "", tls: bool = True) -> str:
    certificate = folder / CERTIFICATE_FILE
    encryption = f"certfile {certificate}\nkeyfile {certificate}\ntls_version tlsv1.2\n" if tls else ""
    return f"""\
# Written by `broker init`, which never changes it again.
user {account}
allow_anonymous false
password_file {folder / PASSWORD_FILE}
acl_file {folder / ACL_FILE}

# The server is only a wire: it keeps nothing.
persistence false
retain_available false
persistent_client_expiration 1h

# Without this a round trip takes 88 ms.
set_tcp_nodelay true
max_packet_size {MAX_PACKET_BYTES}
max_queued_messages 100000
max_queued_bytes {MAX_UNSENT_BYTES}

# Each command connects anew, which would fill the log.
connection_messages false
log_dest stderr
log_timestamp false

{f"listener {port} {interface}".strip()}
{encryption}"""


def password_hash(password: str) -> str:
    """As `mosquitto_passwd` writes it."""
    salt = os.urandom(_SALT_BYTES)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _HASH_ROUNDS)
    return f"$7${_HASH_ROUNDS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"


def read_passwords(path: Path) -> dict[str, str]:
    entries = (line.strip().partition(":") for line in path.read_text("utf-8-sig").splitlines())
    return {login: hashed for login, _, hashed in entries if hashed and not login.startswith("#")}


def passwords_text(hashes: dict[str, str]) -> str:
    return "".join(f"{login}:{hashed}\n" for login, hashed in hashes.items())


def reload(settings: Path) -> bool:
    """Signal the Mosquitto that runs on `settings`, if one does. It then drops revoked logins at once."""
    found = False
    for process in running_on(settings):
        try:
            process.send_signal(signal.SIGHUP)
            found = True
        except psutil.NoSuchProcess:
            continue
        except psutil.AccessDenied:
            raise BrokerError(
                f"The change is saved, but not in force: Mosquitto (process {process.pid}) is another "
                f"user's. Run `sudo kill -HUP {process.pid}`.",
                Code.FAILED,
            ) from None
    return found


def running_on(settings: Path) -> list[psutil.Process]:
    return [process for process in psutil.process_iter() if _runs_on(process, settings)]


def _runs_on(process: psutil.Process, settings: Path) -> bool:
    with suppress(psutil.Error, OSError):
        if process.name() == "mosquitto":
            words = process.cmdline()
            for option, value in pairwise(words):
                if option in ("-c", "--config-file"):
                    return settings.samefile(value if os.path.isabs(value) else Path(process.cwd(), value))
    return False
