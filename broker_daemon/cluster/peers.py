"""The check of `broker doctor` on this site's login at a peer."""

from broker_daemon.client.connection import Connection
from broker_daemon.cluster import checks
from broker_daemon.config.peers import peer_login
from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.peers import ASK, FromOrigin


async def check_peer(name: str, login_file: str) -> str:
    login = peer_login(name, login_file)
    connection = Connection.to_site(login)
    try:
        checks.credential(login)
        await checks.connection(login)
        await connection.call(ASK, FromOrigin(), patience_s=checks.DAEMON_PATIENCE_S)
    except BrokerError as error:
        raise type(error)(f"Site {name}: {error}") from None
    finally:
        await connection.close()
    return f"Site {name} answers {login.principal} at {login.address}:{login.port}."
