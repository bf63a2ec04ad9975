"""`broker doctor`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from broker_daemon.cli import common, output
from broker_daemon.cluster.doctor import Doctor, Finding, Verdict


def doctor(
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="A folder of `broker init` or `broker up`.")
    ] = None,
    json: common.Json = False,
) -> None:
    """Check this machine's set-up, and say how to mend what is wrong. Exits with 1 if there is a problem."""
    findings: list[Finding] = []

    def tell(finding: Finding) -> None:
        findings.append(finding)
        if not json:
            output.line(f"{finding.verdict:8} {finding.check:12} {output.plain(finding.message)}")

    asyncio.run(Doctor(tell).examine(folder or common.chosen_config()))
    if json:
        output.print_json(findings)
    if any(finding.verdict is Verdict.PROBLEM for finding in findings):
        raise typer.Exit(1)
