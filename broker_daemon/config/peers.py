"""This site's logins at its peers."""

from broker_daemon.config.login import Login, load_login
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.principals import Kind, Principal


def peer_login(name: str, file: str) -> Login:
    login = load_login(file)
    if login.site != name or Principal.parse(login.principal).kind is not Kind.SITE:
        raise BrokerError(
            f"{login.file} is the login of {login.principal} at site {login.site}. "
            f"[peers.{name}] needs one that `broker site add` made at site {name}."
        )
    return login
