"""Ads and matchmaking through real processes: the commands, the client, and `mosquitto_pub` alone."""

import json
import shutil
import subprocess

import pytest

from broker_daemon import classad
from broker_daemon.client.ads import PartlyPublished
from broker_daemon.protocol.topics import from_topic
from tests.support.ads import expr
from tests.support.mosquitto import wait_until
from tests.support.needs import need, shared_data
from tests.support.sites import ME, ClusterSite, PersonalSite


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with PersonalSite(tmp_path_factory.mktemp("ads")) as running:
        yield running


def test_publish_list_show_merge_and_remove(site):
    saved_on_windows = '\ufeffname = "a"\r\nCelsius = -80\r\nCold = Celsius < 0\r\n\r\n\r\nName = "b\x1b"\r\n'
    (site.work / "freezers.ads").write_bytes(saved_on_windows.encode())
    assert "2 new" in site.broker("ads", "publish", "freezers.ads", "--type", "Freezer").stdout
    site.broker("ads", "merge", "a", "--type", "freezer", 'Room="r2"', "Celsius=-70")

    table = site.broker("ads", "list", "--where", "Cold", "--attributes", "Name,Room,Cold,Missing").stdout
    assert table.split() == ["Name", "Room", "Cold", "Missing", "a", "r2", "Celsius", "<", "0", "-"]
    assert "b\\x1b" in site.broker("ads", "list").stdout
    (shown,) = classad.read_ads(site.broker("ads", "show", "a").stdout)
    assert (shown["Celsius"], shown["MyType"], shown["Cold"]) == (
        -70,
        "Freezer",
        classad.parse("Celsius < 0"),
    )
    assert '"\\/Expr(Celsius < 0)\\/"' in site.broker("ads", "show", "a", "--json").stdout

    assert site.json("ads", "remove", "--type", "Freezer", "--where", "true") == {"removed": 2}
    for arguments in (["show", "a"], ["remove", "a"], ["merge", "a", "X=1"]):
        failed = site.broker("ads", *arguments, check=False)
        assert (failed.returncode, "'a'" in failed.stderr) == (1, True)


def test_a_submitter_update_is_a_submitter_whatever_it_claims(site):
    with site.client() as client:
        client.publish_ads({"MyType": "Scheduler", "mytype": "Job", "Name": "al@x"}, type="Submitter")
    assert [
        ad["MyType"] for ad in site.json("ads", "list", "--type", "Any", "--where", 'Name == "al@x"')
    ] == ["Submitter"]


def test_a_misspelt_function_in_a_constraint_is_named(site):
    assert "Did you mean 'regexp'?" in site.broker("ads", "list", "--where", 'regex("a", Name)').stderr


def test_a_file_with_one_bad_ad_publishes_the_others_and_fails(site):
    ads = '[{"Name": "ok"}, {"Cpus": 1}]'
    done = site.broker("ads", "publish", "-", "--type", "Mixed", input=ads, check=False)
    assert (done.returncode, "ad 2: An ad of type Mixed needs Name" in done.stderr) == (1, True)
    assert site.json("ads", "list", "--type", "Mixed", "--attributes", "Name") == [{"Name": "ok"}]


def test_the_client_batches_resends_what_was_put_off_and_pages(site):
    ads = [{"MyType": "Bulk", "Name": f"a{n}", "X": expr(f'"{n:0300}" == "x"')} for n in range(6000)]
    ads[4321] = {"MyType": "Bulk"}
    with site.client() as client:
        with pytest.raises(PartlyPublished, match="Ad 4322") as raised:
            client.publish_ads(ads)
        assert raised.value.outcome.inserted == 5999
        assert len({ad["Name"] for ad in client.ads("Bulk", limit=5500)}) == 5500
        client.publish_ads({"MyType": "Bulk", "Name": "odd", "X": float("inf"), "Y": classad.parse("X > 1")})
        client.merge_ad({"MyType": "Bulk", "Name": "odd", "Nested": [{"Z": float("inf")}]})
        assert client.ads("Bulk", where="Nested[0].Z == X", attributes=["Name"]) == [{"Name": "odd"}]
        assert client.ads("Bulk", where="Y is true", attributes=["Name"]) == [{"Name": "odd"}]
        assert client.remove_ads("Bulk", where="true") == 6000


def test_real_ads_come_back_as_they_were_published(site):
    published = classad.read_ads((shared_data("ads") / "machines-pool.ads").read_text())
    stamps = {"authenticatedidentity", "lastheardfrom", "updatestotal", "updatessequenced", "updateslost"}
    with site.client() as client:
        client.publish_ads(published)
        for ad in published:
            (found,) = map(classad.ad_from_json, client.ads(ad["MyType"], name=ad["Name"]))
            assert {name.lower() for name in ad if found.get(name) != ad[name]} <= stamps


def test_clones_get_no_jobs(site):
    model = 'Name = "big"\nCpus = 64\nMemory = 1000000\nRequirements = true\nUpdateSequenceNumber = 3\n'
    clone = ["ads", "clone", "-", "--count", "50", "--rounds", "2", "--site"]
    assert "not 'other'" in site.broker(*clone, "other", input=model, check=False).stderr
    assert "50 new, 50 replaced" in site.broker(*clone, site.login().site, input=model).stdout
    with site.client() as client:
        assert len(client.ads(where='IsClone && regexp("^fake[0-9]+-big$", Name)')) == 50
        assert len(client.hosts()) == 1
    assert site.broker("submit", "--cpus", 64, "--", "true", check=False).returncode == 1


def test_a_waiting_job_starts_when_an_attribute_changes_and_the_overlay_survives_a_crash(tmp_path):
    with PersonalSite(tmp_path) as site:
        with site.client() as client:
            (host,) = client.hosts()
            client.merge_ad({"Name": host.name, "Ready": True, "Free": False})
            client.publish_ads({"MyType": "Freezer", "Name": "kept"})
        site.up.stop()
        site.up.start()
        with site.client() as client:
            assert client.ads("Freezer", attributes=["Name"]) == [{"Name": "kept"}]
            client.merge_ad({"Name": host.name, "Free": True})
            job = client.submit(["true"], require="Ready && Free", hold=True)
            client.merge_ad({"Name": host.name, "Free": False})
            client.release([job])
        site.up.kill()
        site.up.start()
        with site.client() as client:
            assert client.show(job).state == "pending"
            client.merge_ad({"Name": host.name, "Free": True})
            assert client.wait(job).state == "succeeded"


def test_an_ad_from_mosquitto_pub_appears_and_vanishes_when_its_lifetime_passes(tmp_path):
    need(shutil.which("mosquitto_pub"), "mosquitto_pub is not installed")
    with ClusterSite(tmp_path, ME, hosts=()) as site, site.client() as client:
        login = site.login("cron")
        ad = {"MyType": "Freezer", "Name": "lab-2", "Celsius": -79.5, "ClassAdLifetime": 2}
        topic = from_topic(login.site, login.principal, "ads/update")
        server = ["-h", login.address, "-p", str(login.port), "-u", login.principal, "-P", login.password]
        subprocess.run(["mosquitto_pub", *server, "-t", topic, "-m", json.dumps(ad)], check=True)
        wait_until(lambda: client.ads("Freezer"), "the ad appears")
        assert "user.cron" in site.broker("ads", "list", "--where", "Celsius < -70").stdout
        wait_until(lambda: not client.ads("Freezer"), "the ad expires")
