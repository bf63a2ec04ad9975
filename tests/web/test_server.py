"""Who the dashboard answers, and what it lets them see."""

import json
import os
from base64 import b64decode
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

import psutil
import pytest

from broker_daemon.web.questions import OUTPUT_TAIL_BYTES
from tests.support.browser import dashboard
from tests.support.needs import need

pytestmark = pytest.mark.xdist_group("dashboard-server")


@pytest.fixture(scope="module")
def served(cluster_site):
    with dashboard(cluster_site) as service:
        yield service


def fetch(served, path, method="GET", **headers):
    """A path that does not start with / follows the token."""
    address = urlsplit(served.url)
    connection = HTTPConnection(address.hostname, address.port, timeout=20)
    connection.request(method, path if path.startswith("/") else address.path + path, headers=headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def ask(served, question, **request):
    return json.loads(fetch(served, f"api/{question}?q={quote(json.dumps(request))}").body)


@pytest.mark.parametrize(
    "path", ["/", "/app.js", "/api/overview", "/wrong/", "/wrong/api/overview", "/%C3%A9/"]
)
def test_a_request_without_the_token_is_refused(served, path):
    assert fetch(served, path).status == 403


@pytest.mark.parametrize("host", ["example.org", "localhost.example.org", "127.0.0.1.example.org:80", ""])
def test_a_foreign_host_header_is_refused_even_with_the_token(served, host):
    assert fetch(served, "api/overview", Host=host).status == 403


def test_a_tunnel_may_have_another_port(served):
    assert fetch(served, "api/overview", Host="localhost:8080").status == 200


def test_it_serves_its_page_on_the_loopback_under_a_strict_policy(served):
    page = fetch(served, "")
    assert page.status == 200
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert fetch(served, "../server.py").status == 404
    connections = psutil.Process(served.process.pid).net_connections()
    assert [each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


def test_it_is_read_only_and_refuses_bad_questions(served):
    assert fetch(served, "api/jobs", "POST").status == 405
    assert ask(served, "cancel", ids=[1])["code"] == "not_found"
    assert "limit" in ask(served, "jobs", limit=5000)["message"]
    assert ask(served, "hosts", where="Memory >")["code"] == "invalid"
    assert ask(served, "chart", from_ms=5, until_ms=5)["code"] == "invalid"
    assert fetch(served, "api/jobs?q=%7B%ff").status == 400


def test_the_owner_sees_the_end_of_long_output_and_others_see_none(cluster_site, served):
    need(os.geteuid() == 0, "only a root agent takes a second user's job")
    with cluster_site.client("admin") as admin, cluster_site.client() as client:
        own = client.submit(["seq", 300_000], directory=cluster_site.work)
        other = admin.submit(["echo", "secret"], hold=True)
        admin.cancel(other)
        client.wait(own)
    tail = b64decode(ask(served, "output", id=own)["data"])
    assert len(tail) == OUTPUT_TAIL_BYTES
    assert tail.endswith(b"\n300000\n")
    assert ask(served, "job", id=own)["command"] == ["seq", "300000"]
    assert ask(served, "job", id=other)["command"] is None
    assert ask(served, "output", id=other)["code"] == "forbidden"


def test_a_search_may_ignore_case_in_any_alphabet(cluster_site, served):
    with cluster_site.client() as client:
        job = client.submit(["true"], name="Étude[1]-Straße", hold=True)
        client.cancel(job)
    for name, ignore_case, expected in [
        ("*éTUDE[1]-s*ßE", True, [job]),
        ("*éTUDE*", False, []),
        ("étude1*", True, []),
    ]:
        found = ask(served, "jobs", name=name, ignore_case=ignore_case)["jobs"]
        assert [each["id"] for each in found] == expected


def test_failed_tasks_are_found_behind_newer_arrays_that_succeeded(cluster_site, served):
    with cluster_site.client() as client:
        jobs = [
            client.submit([word], name="sweeps", array="1", directory=cluster_site.work)
            for word in ("false", "true")
        ]
        client.wait_all(jobs)
    page = ask(served, "jobs", name="sweeps", states=["failed"], tasks=True, newest_first=True, limit=1)
    assert [each["id"] for each in page["jobs"]] == [f"{jobs[0]}_1"]


def test_a_taken_port_is_an_error_with_a_remedy(cluster_site, served):
    done = cluster_site.broker("dashboard", "--port", urlsplit(served.url).port, check=False)
    assert done.returncode == 1
    assert "Choose another --port" in done.stderr
