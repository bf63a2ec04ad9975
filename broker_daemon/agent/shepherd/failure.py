"""Why something could not be started, and whose fault that is."""

import errno

from broker_daemon.model.spelling import quoted

_FAULTS_OF_THE_HOST = {errno.EIO, errno.ESTALE, errno.ENOMEM, errno.ENFILE, errno.ENOTCONN, errno.EHOSTDOWN}


class LaunchError(Exception):
    def __init__(self, message: str, *, host_fault: bool = False) -> None:
        super().__init__(message)
        self.host_fault = host_fault

    @classmethod
    def of(cls, doing: str, path: bytes, error: OSError) -> "LaunchError":
        message = f"cannot {doing} {shown(path)}: {error.strerror}"
        return cls(message, host_fault=error.errno in _FAULTS_OF_THE_HOST)


def shown(path: bytes) -> str:
    """A long path is known by its end."""
    text = path.decode(errors="replace")
    return repr(text) if len(text) <= 400 else "..." + quoted(text[-80:])
