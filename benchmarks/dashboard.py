"""How soon each view of the dashboard is drawn on a large site, and what open pages cost the daemon.

python -m benchmarks.dashboard [--hosts 10000] [--jobs 100000] [--screenshots FOLDER]

`broker up`, the dashboard and Chromium are real. The hosts are simulated, and their jobs never end.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.busy_site import simulated_hosts
from broker_daemon.client import AsyncClient
from broker_daemon.client.offers import make_offer
from tests.support.browser import chromium, dashboard
from tests.support.sites import PersonalSite

IDLE_S = 15
# By the page's own clock, since Playwright looks for an element only every half second.
SECONDS_UNTIL_DRAWN = """async selector => {
    while (!document.querySelector(selector)) {
        if (performance.now() > 60000) throw new Error(`${location.hash} shows no ${selector}`);
        await new Promise(requestAnimationFrame);
    }
    await new Promise(requestAnimationFrame);
    return performance.now() / 1000;
}"""
VIEWS = {
    "overview": ".figure",
    "hosts": ".group",
    "hosts?where=Rack=?=%22r7%22": ".group",
    "hosts?in=s3": ".group",
    "hosts/n5000": ".facts",
    "jobs": "tbody tr",
    "jobs?state=running": "tbody tr",
    "jobs?state=pending": "tbody tr",
    "jobs?state=failed": ".empty",
    "jobs?q=SWEEP-17": "tbody tr",
    "jobs/{last}": ".prose",
    "gantt": ".bar",
    "gantt?offset=5000&span=86400": ".bar",
}


async def fill(client: AsyncClient, jobs: int) -> str:
    """Returns the last job's id."""
    async with client:
        offers = (
            make_offer(["true"], name=f"sweep-{n}", cpus=8, time=600 + n % 7 * 600, environment={})
            for n in range(jobs)
        )
        return [accepted.id async for accepted in client.offer_many(offers)][-1]


def cpu_share(process: psutil.Process, wait) -> float:
    before = sum(process.cpu_times()[:2])
    wait(IDLE_S)
    return (sum(process.cpu_times()[:2]) - before) / IDLE_S


def measure(site: PersonalSite, url: str, last_id: str, screenshots: Path | None) -> None:
    daemon = psutil.Process(site.up.process.pid)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        print("From opening each address to its content; the very first load has an empty cache.", flush=True)
        for number, (view, selector) in enumerate(VIEWS.items()):
            times = []
            for _ in range(3):
                page.goto("about:blank")
                time.sleep(0.8)  # the dashboard's shortest reuse of an answer
                page.goto(f"{url}#/{view.format(last=last_id)}")
                times.append(page.evaluate(SECONDS_UNTIL_DRAWN, selector))
            print(f"{view:32} first {times[0]:.2f} s, median {statistics.median(times):.2f} s", flush=True)
            if screenshots:
                page.screenshot(path=screenshots / f"large-{number}.png")
        page.goto("about:blank")
        unwatched = cpu_share(daemon, time.sleep)
        for view in ("overview", "hosts", "jobs?state=running", "gantt"):
            browser.new_page().goto(f"{url}#/{view}")
        watched = cpu_share(daemon, lambda seconds: page.wait_for_timeout(1000 * seconds))
    print(f"The daemon's share of a core: {unwatched:.1%} unwatched, {watched:.1%} with four views open")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--screenshots", type=Path)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        PersonalSite(folder, cpus=1) as site,
        simulated_hosts(site, options.hosts),
        dashboard(site) as served,
    ):
        last_id = asyncio.run(fill(AsyncClient(site.config(), patience_s=60), options.jobs))
        measure(site, served.url, last_id, options.screenshots)


if __name__ == "__main__":
    main()
