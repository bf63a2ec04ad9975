"""`/metrics` and `/healthz` of a real daemon."""

import re
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.mosquitto import free_port, wait_until
from tests.support.needs import REPOSITORY, need
from tests.support.sites import ClusterSite

pytestmark = pytest.mark.xdist_group("metrics")
RULES = REPOSITORY / "examples" / "alerts.yml"


def get(port, path):
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def scrape(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def promtool(*arguments, **options):
    need(shutil.which("promtool"), "promtool is not on PATH")
    done = subprocess.run(["promtool", *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def listening_on(service):
    connections = psutil.Process(service.process.pid).net_connections()
    return [tuple(each.laddr) for each in connections if each.status == psutil.CONN_LISTEN]


@pytest.fixture(scope="module")
def lab(tmp_path_factory, submitter):
    port = free_port()
    settings = f"[metrics]\nport = {port}\n[peers.far]\n"
    with ClusterSite(tmp_path_factory.mktemp("lab"), submitter, ["n1"], daemon_toml=settings) as site:
        site.daemon.wait_for_log("Metrics are at")
        site.port = port
        yield site
        site.agents["n1"].stop()


def test_metrics_follow_the_site_and_gain_no_series_from_jobs(lab):
    before = scrape(lab.port)
    with lab.client() as client:
        jobs = [client.submit([word], name=f"job-{word}", directory=lab.work) for word in ("true", "false")]
        client.wait_all(jobs)
        client.submit(["true"], array=range(5), hold=True)
        for number in (1, 4):
            client.publish_ads(
                {"MyType": "Probe", "Name": "p", "DaemonStartTime": 1, "UpdateSequenceNumber": number}
            )
    lab.broker("drain", "n1", check=False)
    wait_until(lambda: scrape(lab.port)["broker_jobs", "held"] == 5, "the held tasks are counted")
    after = scrape(lab.port)

    def rise(*series):
        return after[series] - before[series]

    assert after.keys() == before.keys()
    assert rise("broker_tasks_ended_total", "exit", "succeeded") == 1
    assert rise("broker_tasks_ended_total", "exit", "failed") == 1
    assert rise("broker_wait_seconds_count") == 2
    assert rise("broker_ad_updates_lost_total") == 2
    assert rise("broker_refusals_total", "forbidden") == 1
    assert rise("broker_ads") >= 1
    assert rise("broker_planning_seconds_count") >= rise("broker_commit_seconds_count") >= 3
    assert 0 < rise("broker_planning_seconds_sum") < rise("broker_turn_seconds_sum")
    assert rise("broker_local_jobs_total") == 3
    assert after["broker_peer_state", "far", "inbound"] == 1
    assert after["broker_hosts", "idle"] == 1
    assert after["broker_capacity_cores",] == after["broker_free_cores",] == 2
    wait_until(lambda: scrape(lab.port)["broker_loop_lag_seconds_count",] > 0, "the loop's lag is measured")


def test_promtool_accepts_the_metrics_and_the_rules(lab):
    promtool("check", "metrics", input=get(lab.port, "/metrics")[1])
    promtool("check", "rules", RULES)


def test_each_rule_fires_on_its_trouble_and_none_on_a_site_that_is_well():
    promtool("test", "rules", Path(__file__).with_name("alerts.test.yml"))


def test_the_rules_and_the_manual_name_the_metrics_that_exist(lab):
    text = get(lab.port, "/metrics")[1]
    served = set(re.findall(r"# TYPE (broker_\w+)", text))
    assert set(re.findall(r"\bbroker_\w+", re.sub(r"_(bucket|sum|count)\b", "", RULES.read_text()))) <= served
    manual = (REPOSITORY / "docs" / "monitoring.md").read_text()
    assert set(re.findall(r"`(broker_\w+)", manual)) == served


def test_it_listens_only_on_the_loopback(lab):
    assert listening_on(lab.daemon) == [("127.0.0.1", lab.port)]


def test_broker_up_opens_no_port_for_metrics(personal_site):
    assert listening_on(personal_site.up) == [("127.0.0.1", personal_site.login().port)]


def test_health_fails_while_the_mqtt_server_is_away(lab):
    assert get(lab.port, "/healthz") == (200, "ok\n")
    lab.mosquitto.kill()
    wait_until(lambda: get(lab.port, "/healthz")[0] == 503, "the daemon says that it is unwell")
    assert scrape(lab.port)["broker_bus_up",] == 0
    lab.mosquitto.start()
    wait_until(lambda: get(lab.port, "/healthz")[0] == 200, "it is well again")


def test_a_taken_port_is_logged_and_used_once_it_is_free(lab):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        lab.port = squatter.getsockname()[1]
        lab.write_daemon_file(f"[metrics]\nport = {lab.port}\n")
        lab.daemon.reload()
        lab.daemon.wait_for_log(f"No metrics until 127.0.0.1 port {lab.port} can be used")
        with lab.client() as client:
            assert client.status().site == "lab"
    lab.daemon.wait_for_log("Metrics are at")
    assert listening_on(lab.daemon) == [("127.0.0.1", lab.port)]
    assert get(lab.port, "/healthz")[0] == 200
