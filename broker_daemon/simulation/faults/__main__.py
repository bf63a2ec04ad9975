"""python -m broker_daemon.simulation.faults [--plot NAME] [--seeds N] [--seed S]"""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Annotated

import typer

from broker_daemon.simulation.faults.runs import PLOTS, failure_of, run_seed


def main(
    plot: Annotated[str, typer.Option(help=f"One of {', '.join(PLOTS)}.")] = "site",
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds to run.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="The first seed.")] = 0,
    processes: Annotated[int | None, typer.Option(min=1, help="By default one for each core.")] = None,
    story: Annotated[
        bool, typer.Option("--story", help="Tell the first seed's story if none fails.")
    ] = False,
) -> None:
    """Run the broker's cores under faults. Tells the story of the first seed that fails."""
    if plot not in PLOTS:
        raise typer.BadParameter(f"The plots are {', '.join(PLOTS)}.")
    began, chosen = time.monotonic(), range(seed, seed + seeds)
    with ProcessPoolExecutor(processes) as pool:
        results = zip(chosen, pool.map(partial(failure_of, plot), chosen, chunksize=25), strict=True)
        failures = {each: failure for each, failure in results if failure}
    if failures or story:
        print(*run_seed(min(failures, default=seed), PLOTS[plot]).world.story(), sep="\n")
    for each, failure in failures.items():
        print(f"seed {each}: {failure}")
    print(f"{seeds - len(failures)} of {seeds} seeds passed in {time.monotonic() - began:.1f} s")
    raise typer.Exit(1 if failures else 0)


if __name__ == "__main__":
    typer.run(main)
