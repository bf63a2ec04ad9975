"""Text that crosses between sites."""

import traceback

from broker_daemon.core.state import SiteState
from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.peers import LONGEST_TEXT


def inert(text: str) -> str:
    """Another site's text goes on to logs and to clients that may trust this one."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def reason_of(error: Exception, state: SiteState) -> str:
    """What may be told of an error. A fault's details go only to the log."""
    if isinstance(error, BrokerError):
        return str(error)[:LONGEST_TEXT]
    state.notices.append(f"A fault in delegation: {''.join(traceback.format_exception(error))}")
    return "The site met a fault of its own. Its log has the details."
