"""Why there is no connection to an MQTT server, in words that say what to do."""

import socket
import ssl

import aiomqtt

from broker_daemon.config.login import Login
from broker_daemon.model.errors import BrokerError, Code

HUNG_UP = "it hung up. Check 'port' and 'tls' in the credential file"
SILENT = "it does not answer. Check the network, and 'port' and 'tls' in the credential file"
_REFUSED_LOGIN = (134, 135)  # bad user name or password, not authorised


class LoginRefused(BrokerError):
    """The server was reached, and said no."""


def explain(error: Exception, login: Login) -> BrokerError:
    server = f"the MQTT server at {login.address}:{login.port}"
    cause = error.__context__  # aiomqtt turns every OSError into text
    if isinstance(error, aiomqtt.MqttCodeError) and error.rc in _REFUSED_LOGIN:
        return LoginRefused(
            f"The login {login.principal} was refused by {server}. Its password is wrong or was revoked: "
            "ask your admin for a new credential file.",
            Code.FORBIDDEN,
        )
    if isinstance(cause, ssl.SSLCertVerificationError):
        return BrokerError(
            f"The certificate of {server} is not trusted: {cause.verify_message.rstrip('.')}. "
            "Check this machine's clock, and have your admin run `broker doctor` on the head node.",
            Code.FORBIDDEN,
        )
    if isinstance(cause, ConnectionRefusedError):
        reason = "nothing is listening there. Check that it is running"
    elif isinstance(cause, socket.gaierror) or isinstance(error, UnicodeError):
        reason = "that name is not known. Check 'address' in the credential file"
    elif isinstance(cause, ssl.SSLError | ConnectionResetError):
        reason = HUNG_UP
    elif isinstance(cause, TimeoutError):
        reason = SILENT
    else:
        reason = str(error)
    return BrokerError(f"Cannot reach {server}: {reason}.", Code.UNREACHABLE)
