"""`broker shares`."""

from broker_daemon.cli.common import Json, run
from broker_daemon.cli.output import note, print_json, print_table
from broker_daemon.client.shares import ShareCalls
from broker_daemon.model.units import format_duration

HEADERS = ("NAME", "SHARES", "RECENT USE", "HOLDS NOW", "FACTOR")


def shares(as_json: Json = False) -> None:
    """Show how much of the site each user and @group has lately used, and what that does to their turn."""
    answer = run(lambda connection: ShareCalls(connection).shares())
    if as_json:
        print_json(answer.shares)
        return
    rows = [
        (
            f"@{share.name}" if share.kind == "group" else share.name,
            f"{share.shares:g}",
            f"{share.usage:.2%}",
            f"{share.holding:.2%}",
            f"{share.factor:.3f}",
        )
        for share in answer.shares
    ]
    print_table(HEADERS, rows, right=HEADERS[1:])
    note(
        f"Use counts half as much after {format_duration(answer.half_life_s)}. A larger factor starts sooner."
    )
