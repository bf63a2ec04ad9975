"""The pages, in headless Chromium, against a real site."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, dashboard
from tests.support.mosquitto import free_port
from tests.support.sites import ClusterSite, PersonalSite

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=30_000)

HOSTILE = "<img src=x onerror=alert(1)>\x1b[31m\u202e"
SHOWN = r"<img src=x onerror=alert(1)>\x1b[31m\u202e"
VIEWS = ["overview", "hosts", "hosts/localhost", "jobs", "jobs/1", "gantt", "sites"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with PersonalSite(tmp_path_factory.mktemp("watched"), cpus=2) as site, dashboard(site) as served:
        site.url = served.url
        yield site


@pytest.fixture(scope="module")
def tab(home):
    """One for all tests, since loading a page costs more than most of them. `open(view)` goes to a view."""
    with chromium() as browser, browser.new_page() as page:
        page.faults = faults = []
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda message: "Failed to load" in message.text or faults.append(message.text))

        def open_view(view):
            page.goto(f"{home.url}#/{view}")
            expect(page.locator("main:not([aria-busy]) > *").first).to_be_visible()

        page.open = open_view
        yield page


@pytest.fixture
def client(home):
    with home.client() as client:
        yield client
        client.cancel(name="*")


@pytest.fixture
def page(tab):
    """A script error or a breach of the security policy fails the test."""
    tab.faults.clear()
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.open("nowhere")
    yield tab
    assert not tab.faults


def until_told(home, client, name, **options):
    """Submits a job that runs until its file is made."""
    signal = home.work / name
    script = f"echo begun; until test -e {signal}; do sleep 0.05; done; echo over"
    return client.submit(["sh", "-c", script], name=name, directory=home.work, **options), signal


def test_a_submitted_job_appears_without_a_reload_and_runs_to_its_end(home, client, page):
    page.open("jobs?q=WATCHED")
    expect(page.locator("main")).to_contain_text("No job matches")
    _, signal = until_told(home, client, "watched")
    expect(page.locator("tbody tr")).to_contain_text("running")
    page.get_by_role("link", name="watched").click()
    expect(page.locator("pre")).to_have_text("begun")
    signal.touch()
    expect(page.locator(".timeline")).to_contain_text("Succeeded after")
    expect(page.locator("pre")).to_have_text("begun\nover")


def test_a_waiting_job_says_why_and_is_planned_after_the_running_one(home, client, page):
    until_told(home, client, "first", cpus=2, time="10m")
    waiting, _ = until_told(home, client, "second", cpus=1, time="5m")
    page.open("gantt")
    running, planned = (
        page.locator(each).bounding_box() for each in (".bar.running .allowed", ".bar.planned path")
    )
    assert planned["x"] == pytest.approx(running["x"] + running["width"], abs=8)
    assert planned["width"] == pytest.approx(running["width"] / 2, abs=5)
    assert planned["height"] == pytest.approx(running["height"] / 2, abs=5)
    page.locator(".bar.planned").click()
    expect(page).to_have_url(re.compile(f"#/jobs/{waiting}$"))
    expect(page.locator(".lead")).to_contain_text("Planned to start by")


def test_lists_say_when_the_rest_of_a_running_array_starts(home, client, page):
    array, _ = until_told(home, client, "sweep", cpus=2, time="10m", array="1-3")
    page.open("overview")
    card = page.locator(".card", has_text="Your waiting jobs")
    row = re.compile(rf"{array}_\[2-3\]sweep.*starts in (9m|10m)")
    expect(card.locator("tbody")).to_have_text(row)
    card.get_by_role("link", name="List all").click()
    expect(page.locator("h1")).to_have_text("Jobs")
    expect(page.locator("tbody")).to_contain_text(row)


def test_a_reservation_is_drawn_where_it_belongs(client, page):
    booked = client.reserve(cpus=1, start=timedelta(hours=2), duration="1h", name="class")
    page.open(f"gantt?span={6 * 3600}&from={booked.start_ms - 2 * 3_600_000}")
    lane = page.locator('.lane[data-host="localhost"]')
    track, bar = (lane.locator(each).bounding_box() for each in (".track", ".reserved path"))
    assert bar["x"] == pytest.approx(track["x"] + track["width"] / 3, abs=3)
    assert bar["width"] == pytest.approx(track["width"] / 6, abs=5)
    assert bar["height"] == pytest.approx(track["height"] / 2, abs=5)
    lane.locator(".reserved").hover()
    expect(page.locator("#tip")).to_contain_text(f"Reservation {booked.id} class")
    client.remove_reservation(booked.id)
    expect(lane.locator(".reserved")).to_have_count(0)


def test_a_job_in_a_reservation_is_drawn_inside_it_and_others_beside_it(home, client, page):
    booked = client.reserve(cpus=1, duration="20m")
    for name, reservation in (("inside", booked.id), ("beside", None)):
        until_told(home, client, name, time="10m", reservation=reservation)
    page.open("gantt")
    expect(page.locator(".bar.running")).to_have_count(2)
    reserved = page.locator(".bar.reserved path").bounding_box()
    inside, beside = (
        page.locator(".bar.running", has_text=name).bounding_box() for name in ("inside", "beside")
    )
    client.remove_reservation(booked.id)
    assert inside["y"] == pytest.approx(reserved["y"], abs=3)
    assert abs(beside["y"] - reserved["y"]) == pytest.approx(reserved["height"], abs=5)


def test_users_text_shows_as_text(home, client, page):
    job = client.submit(["sh", "-c", 'echo "$0"; sleep 100', HOSTILE], name=HOSTILE, directory=home.work)
    client.merge_ad({"Name": "localhost", "Rack": HOSTILE})
    for view, selector in [
        ("jobs", "tbody"),
        (f"jobs/{job}", "pre"),
        ("hosts", ".group"),
        ("gantt", ".schedule"),
    ]:
        page.open(view)
        expect(page.locator(selector)).to_contain_text(SHOWN)
        assert page.locator("main img").count() == 0
    page.locator(f'.bar[href$="/{job}"]').focus()
    expect(page.locator("#tip")).to_contain_text(SHOWN)
    page.open("hosts/localhost")
    expect(page.locator("tbody")).to_contain_text("<img src=x")
    assert page.locator("main img").count() == 0
    for arguments in (["jobs"], ["hosts", "--attributes", "Rack"]):
        table = home.broker(*arguments).stdout
        assert "<img src=x" in table
        assert "\x1b" not in table


def test_the_keyboard_reaches_views_filters_and_bars(home, client, page):
    job, _ = until_told(home, client, "keyed")
    page.open("overview")
    page.keyboard.press("2")
    expect(page.locator("h1")).to_have_text("Hosts")
    for typed, expected in [
        ("Cpus >", "constraint"),
        ("Cpus > 2", "No host matches"),
        ("Cpus == 2", "1 host"),
    ]:
        for key in ("Escape", "/"):
            page.keyboard.press(key)
        page.keyboard.type(f"{typed}\n")
        expect(page.locator("main")).to_contain_text(expected)
    page.open("gantt")
    page.locator(".lane .name").focus()
    for _ in range(page.locator(".bar").count()):
        page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(f"#/jobs/{job}$"))


def test_jobs_are_paged_newest_first(client, page):
    jobs = client.submit_many([["true"]] * 60, name="many", hold=True)
    page.open("jobs?q=many&state=held")
    expect(page.locator("tbody td:first-child")).to_have_text(jobs[:9:-1])
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody td:first-child")).to_have_text(jobs[9::-1])


def test_every_view_fits_a_phone_and_the_theme_can_change(client, page):
    client.submit(["true"], name="long-" * 40, hold=True)
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for view in VIEWS:
        page.open(view)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_label("light and dark").click()
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_a_delegated_job_shows_its_way_and_the_work_borrowed(tmp_path, submitter, page):
    accounts = f'[peers.lab]\nusers = {{ "*" = "{submitter}" }}\n'
    with ClusterSite(tmp_path / "far", submitter, ["f1"], daemon_toml=accounts, name="far") as far:
        peers = f'[peers.far]\nlogin = "{far.mosquitto.login("site.lab").file}"\n'
        port = free_port()
        peers += f"[metrics]\nport = {port}\n"
        with ClusterSite(tmp_path / "lab", submitter, [], daemon_toml=peers) as lab, dashboard(lab) as served:
            with lab.client() as client:
                job = client.submit(["echo", "from afar"], sites="far", directory=lab.work)
                client.wait(job, timeout_s=60)
            page.goto(f"{served.url}#/jobs/{job}")
            expect(page.locator(".facts")).to_contain_text("lab → far")
            expect(page.locator("pre")).to_have_text("from afar")
            page.locator(".timeline").get_by_role("link", name="far").click()
            expect(page.locator("tbody td").nth(1)).to_have_text("up")
            expect(page.locator("tbody td").nth(3)).to_have_text("0 · 1 so far")
            metrics = page.request.get(f"http://127.0.0.1:{port}/metrics").text()
            assert 'broker_delegations_total{direction="out",peer="far"} 1.0' in metrics
            assert 'broker_delegations_total{direction="in",peer="far"} 0.0' in metrics
        far.agents["f1"].stop()


def test_the_overview_charts_the_samples(page):
    page.open("overview?period=900")
    expect(page.locator(".trend .probe").first).to_have_attribute("data-tip", re.compile(r"Cores: \d+%"))


def test_the_page_says_that_the_daemon_is_away_and_recovers(home, page):
    page.open("jobs")
    home.up.kill()
    expect(page.locator("header")).to_contain_text("Disconnected")
    expect(page.locator("#outage")).to_contain_text("What you see is from")
    home.up.start()
    with home.client() as client:
        client.submit(["true"], name="after-the-restart", hold=True)
    expect(page.locator("tbody")).to_contain_text("after-the-restart")
    expect(page.locator("header")).to_contain_text("Live")
    expect(page.locator("#outage")).to_be_empty()
