"""`broker sites` and `broker reclaim`."""

from typing import Annotated

import typer

from broker_daemon.cli import common, output
from broker_daemon.client.peers import PeerCalls
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.spelling import counted

_NUMBERS = ["CPUS", "FREE", "OURS THERE", "THEIRS HERE", "BORROWED", "LENT"]


def sites(as_json: common.Json = False) -> None:
    """List peer sites: their state, the tasks that each holds now, and all work borrowed and lent."""
    peers = common.run(lambda connection: PeerCalls(connection).sites())
    if as_json:
        output.print_json(peers)
    elif peers:
        rows = [
            (
                *(peer.name, peer.state, peer.size, peer.free_cpus, peer.delegated_now, peer.foreign_now),
                *(_work(peer.delegated, peer.borrowed_core_s), _work(peer.foreign, peer.lent_core_s)),
                peer.reason or "",
            )
            for peer in peers
        ]
        output.print_table(["SITE", "STATE", *_NUMBERS, "NOTE"], rows, right=_NUMBERS)
    else:
        output.note("This site has no peers. An admin names them in the daemon's settings.")


def _work(tasks: int, core_s: float) -> str:
    return f"{counted(tasks, 'task')}, {core_s / 3600:,.1f} core-h"


def reclaim(
    site: Annotated[str, typer.Argument(help="The peer.")],
    ids: Annotated[list[str] | None, typer.Argument(help="Only these jobs.")] = None,
) -> None:
    """Take jobs back from a peer that is gone for good. If it still runs them, they will run twice."""
    steered = common.run(lambda connection: PeerCalls(connection).reclaim(site, ids or ()))
    if steered.problems:
        raise BrokerError(" ".join(steered.problems), Code.NOT_FOUND)
    output.note(f"Took back {counted(steered.changed, 'task')}.")
