"""Setting up a cluster: `init`, and the groups `user`, `host`, `site` and `cert`."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from broker_daemon.cli import output
from broker_daemon.cli.common import Json
from broker_daemon.cluster import accounts, certificates, credentials, head, host, mosquitto, systemd
from broker_daemon.cluster.credentials import Credential
from broker_daemon.cluster.folder import ClusterFolder
from broker_daemon.config.login import SYSTEM_FOLDER, TLS_PORT, load_login
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.principals import Kind
from broker_daemon.model.spelling import counted

Folder = Annotated[Path, typer.Option("--dir", metavar="DIR", help="The head node's configuration folder.")]
Names = Annotated[list[str], typer.Argument(metavar="NAME...", help="Names, or ranges such as n[01-20].")]
Anew = Annotated[bool, typer.Option("--replace", help="Give a new password to those who have one.")]
Chain = Annotated[Path | None, typer.Option("--cert", metavar="FILE", help="Your own certificate chain.")]
Key = Annotated[Path | None, typer.Option("--key", metavar="FILE", help="The private key of --cert.")]


def init(
    folder: Folder = SYSTEM_FOLDER,
    site: Annotated[
        str | None, typer.Option(metavar="NAME", help="The site's name. [default: this machine's]")
    ] = None,
    address: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST",
            help="The name or IP address at which hosts reach this machine. Repeat it to put more names "
            "in the certificate. [default: this machine's full name]",
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The MQTT port.")] = TLS_PORT,
    listen: Annotated[str, typer.Option(metavar="IP", help="Listen on this address only.")] = "",
    admin: Annotated[
        list[str] | None, typer.Option(metavar="USER", help="An admin; may be repeated. [default: you]")
    ] = None,
    install: Annotated[bool, typer.Option("--install", help="Install and start the systemd units.")] = False,
    own_server: Annotated[
        bool, typer.Option("--own-server", help="Use an MQTT server that you run yourself at --address.")
    ] = False,
    cert: Chain = None,
    key: Key = None,
    ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The authority of your own certificate. [default: the system's]"),
    ] = None,
) -> None:
    """Set up the head node: certificates, Mosquitto, the daemon's settings and the admins' logins."""
    if ca and not (cert or own_server):
        raise typer.BadParameter("--ca goes with --cert or --own-server.")
    if own_server and (cert or listen):
        raise typer.BadParameter("With --own-server, set the certificate and the listener in that server.")
    plan = head.Plan(
        site=site or socket.gethostname().partition(".")[0],
        addresses=address or [head.own_address()],
        port=port,
        admins=admin or [os.environ.get("SUDO_USER") or accounts.own_account().pw_name],
        listen=listen,
        own_server=own_server,
        own_certificate=_both(cert, key),
        own_authority=ca,
        install=install,
    )
    cluster = ClusterFolder(folder)
    head.set_up(cluster, plan)
    output.line(f"Site {plan.site} is set up in {cluster.path}, at {plan.addresses[0]}:{port}.")
    for name in plan.admins:
        output.line(f"The login of the admin {name} is {cluster.credential_of(f'{Kind.USER}.{name}')}.")
    output.line(_next_steps(cluster, plan))
    if install:
        _install_in_homes([each for each in credentials.list_all(cluster, Kind.USER) if _has_account(each)])


def _has_account(credential: Credential) -> bool:
    return accounts.find_account(credential.name) is not None


def _both(cert: Path | None, key: Path | None) -> tuple[Path, Path] | None:
    if bool(cert) != bool(key):
        raise typer.BadParameter("Give both --cert and --key.")
    return (cert, key) if cert and key else None


def _next_steps(cluster: ClusterFolder, plan: head.Plan) -> str:
    steps = []
    if plan.own_server:
        steps.append(f"# have your MQTT server use {cluster.passwords} and {cluster.acl}")
    elif not plan.install:
        steps.append(f"mosquitto -c {cluster.mqtt_settings}")
    if not plan.install:
        steps.append(f"broker serve --config {cluster.daemon_settings}")
    where = "" if cluster.path == SYSTEM_FOLDER else f" --dir {cluster.path}"
    steps += [f"broker {step}{where}" for step in ("user add --install NAME", "host add NAME", "doctor")]
    return "\n  ".join(["Next:", *steps])


def _add(folder: Path, kind: Kind, names: Sequence[str], anew: bool, json: bool) -> list[Credential]:
    cluster = ClusterFolder(folder)
    added = credentials.add(cluster, credentials.principals_in(kind, names), anew=anew)
    _put_in_force(cluster)
    _print_credentials(added, json, with_change=True)
    return added


def _put_in_force(cluster: ClusterFolder) -> None:
    if not cluster.mqtt_settings.exists():
        output.note(f"This takes effect once your MQTT server has read {cluster.passwords} again.")
    elif not mosquitto.reload(cluster.mqtt_settings):
        output.note(f"No Mosquitto runs here on {cluster.mqtt_settings}. This takes effect when it starts.")


def _print_credentials(listed: Sequence[Credential], json: bool, with_change: bool = False) -> None:
    rows: list[dict[str, object]] = [
        {"name": each.name, "file": each.file and str(each.file)} for each in listed
    ]
    if with_change:
        for row, each in zip(rows, listed, strict=True):
            row["password"] = "new" if each.is_new else "unchanged"
    if json:
        output.print_json(rows)
    elif rows:
        output.print_table([name.upper() for name in rows[0]], [list(row.values()) for row in rows])
    else:
        output.note("There are none yet.")


def _install_in_homes(users: Sequence[Credential]) -> None:
    """One home that cannot be written does not keep the others from theirs."""
    problems = []
    for user in users:
        try:
            if user.file is None:
                raise BrokerError("The credential file was deleted. Make a new one with --replace.")
            output.note(f"Installed {accounts.install_in_home(user.name, load_login(user.file))}")
        except BrokerError as error:
            problems.append(f"Not installed for {user.name}: {error}")
    _fail_with(problems)


def _fail_with(problems: Sequence[str]) -> None:
    for problem in problems:
        output.error(problem)
    if problems:
        raise typer.Exit(1)


def _group(kind: Kind, summary: str) -> typer.Typer:
    app = typer.Typer(help=summary)

    @app.command(help=f"Revoke the logins of {kind}s, and cut their open connections.")
    def remove(names: Names, folder: Folder = SYSTEM_FOLDER) -> None:
        cluster, principals = ClusterFolder(folder), credentials.principals_in(kind, names)
        problems = credentials.remove(cluster, principals)
        _put_in_force(cluster)
        output.line(f"Revoked {counted(len(principals) - len(problems), kind)}.")
        _fail_with(problems)

    @app.command("list", help=f"List the {kind}s that have a login.")
    def list_(folder: Folder = SYSTEM_FOLDER, json: Json = False) -> None:
        _print_credentials(credentials.list_all(ClusterFolder(folder), kind), json)

    return app


user_app = _group(Kind.USER, "Add and remove users. A user's name is that of their Unix account.")
host_app = _group(Kind.HOST, "Add and remove compute hosts.")
site_app = _group(Kind.SITE, "Add and remove the logins of peer sites.")
cert_app = typer.Typer(help="Renew the certificate of the MQTT server.")


@user_app.command("add")
def add_users(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME...]")] = None,
    group: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Add every member of this Unix group.")
    ] = None,
    install: Annotated[bool, typer.Option("--install", help="Put each file in its user's home.")] = False,
    anew: Anew = False,
    folder: Folder = SYSTEM_FOLDER,
    json: Json = False,
) -> None:
    """Make a credential file for each user."""
    if not names and not group:
        raise typer.BadParameter("Name a user, or a Unix group with --group.")
    members = [name for each in group or () for name in accounts.members_of(each)]
    added = _add(folder, Kind.USER, [*(names or ()), *members], anew, json)
    if install:
        _install_in_homes(added)


@host_app.command("add")
def add_hosts(names: Names, anew: Anew = False, folder: Folder = SYSTEM_FOLDER, json: Json = False) -> None:
    """Make a credential file for each host."""
    _add(folder, Kind.HOST, names, anew, json)
    output.note("Copy each file to its host, and there run `sudo broker host install FILE`.")


@host_app.command("install")
def install_host(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="This host's credential file.")],
) -> None:
    """On a compute host: install the agent as a service, and start it."""
    login = host.set_up(file)
    output.line(f"{systemd.AGENT_UNIT} now runs as {login.principal} of site {login.site}.")


@site_app.command("add")
def add_sites(names: Names, anew: Anew = False, folder: Folder = SYSTEM_FOLDER, json: Json = False) -> None:
    """Make a credential file with which each peer site logs in here."""
    _add(folder, Kind.SITE, names, anew, json)


@cert_app.command("renew")
def renew(
    address: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Another name for the certificate to cover.")
    ] = None,
    cert: Chain = None,
    key: Key = None,
    folder: Folder = SYSTEM_FOLDER,
) -> None:
    """Replace the server's certificate and key. Credential files and open connections stay good."""
    if address and cert:
        raise typer.BadParameter("The names in your own certificate cannot be changed with --address.")
    cluster = ClusterFolder(folder)
    renewed = head.renew_certificate(cluster, address or (), _both(cert, key))
    _put_in_force(cluster)
    names = ", ".join(certificates.names_in(renewed))
    output.line(f"The certificate is good until {renewed.not_valid_after_utc:%Y-%m-%d}, for {names}.")
