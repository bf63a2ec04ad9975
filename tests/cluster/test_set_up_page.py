"""Follows docs/cluster.md, command for command, on three machines. Then tries what nobody may do."""

import json
import re
import shlex
import tomllib
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from tests.support.machines import FIRST_UID, HOMES, Machine, machines
from tests.support.mosquitto import wait_until
from tests.support.needs import REPOSITORY

pytestmark = pytest.mark.xdist_group("set-up page")

USERS = ("alice", "bob", "carol")  # the page makes alice the admin
SECRET = "tr0ub4dor"
SITE = "broker/v1/lab"


def follow(step, machine):
    page = (REPOSITORY / "docs" / "cluster.md").read_text()
    commands = re.search(rf"^## {step}\. .*?```sh\n(.*?)```", page, re.DOTALL | re.MULTILINE)[1]
    for command in commands.replace("host.n01.toml", f"host.{machine.name}.toml").splitlines():
        machine.run(command.removeprefix("sudo "), user="root" if command.startswith("sudo ") else "alice")


@dataclass
class Cluster:
    head: Machine
    hosts: list[Machine]

    def broker(self, user, words, code=0):
        return self.head.run(f"broker {words}", user, code)

    def json(self, user, words):
        return json.loads(self.broker(user, f"{words} --json").stdout)

    def mqtt_options(self, principal):
        login = tomllib.loads(self.head.path(f"/etc/broker/credentials/{principal}.toml").read_text())
        return (
            f"-h {login['address']} -p 8883 --cafile /etc/broker/ca.crt -u {principal} -P {login['password']}"
        )

    def publish(self, principal, topic, body):
        message = shlex.quote(json.dumps(body))
        self.head.run(f"mosquitto_pub {self.mqtt_options(principal)} -q 1 -t {SITE}/{topic} -m {message}")

    def ask(self, principal, operation, body):
        """As any MQTT client could, without the checks of our own."""
        ask, answer = f"{SITE}/from/{principal}/{operation}/raw", f"{SITE}/to/{principal}/replies/raw"
        options = f"{self.mqtt_options(principal)} -V 311 -W 20 -t {ask} -e {answer}"
        return json.loads(self.head.run(f"mosquitto_rr {options} -m {shlex.quote(json.dumps(body))}").stdout)

    @contextmanager
    def overhearing(self, principal, topics):
        """Gives a function that lists the topic and text of each message so far."""

        def heard():
            return [line.split(" ", 1) for line in self.head.path("/run/heard").read_text().split("\n")[:-1]]

        def is_listening():
            self.publish(principal, f"from/{principal}/site/status", {})
            return heard()

        listen = f"mosquitto_sub {self.mqtt_options(principal)} -v -t '{topics}'"
        listener = self.head.run(f": > /run/heard; {listen} >> /run/heard 2>&1 & echo $!").stdout
        wait_until(is_listening, "the listener hears")
        yield heard
        self.head.run(f"kill -9 {listener}")

    def refusal(self, *request):
        return self.ask(*request)["error"]["code"]

    def status(self, job):
        return self.ask("user.bob", "jobs/show", {"id": job})["result"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with machines(tmp_path_factory.mktemp("homes"), ["n01", "n02"], USERS) as (head, *hosts):
        follow(2, head)
        for host in hosts:
            name = f"host.{host.name}.toml"
            host.run(f"cat > {name}", stdin=head.path(f"/etc/broker/credentials/{name}").read_text())
            follow(3, host)
        cluster = Cluster(head, hosts)
        wait_until(
            lambda: [row["state"] for row in cluster.json("bob", "hosts")] == ["idle"] * 2, "hosts join"
        )
        follow(4, head)
        yield cluster


@pytest.fixture(scope="module")
def bobs_job(cluster):
    """It runs on n01 to the end of the tests, with a secret in its command, environment and output."""
    options = f"""--name nap --mem 50M --require 'Name == "n01"' --env KEY={SECRET} --output nap.out"""
    job = cluster.broker("bob", f"submit {options} -- sh -c 'echo {SECRET}; exec sleep 900'").stdout.strip()
    output = cluster.head.path(f"{HOMES}/bob/nap.out")
    wait_until(lambda: output.exists() and SECRET in output.read_text(), "the job runs")
    return job


def test_each_job_runs_as_its_user_on_the_host_it_asked_for(cluster):
    for user, host in (("bob", "n01"), ("carol", "n02")):
        options = f"""--wait --mem 50M --output who --require 'Name == "{host}"'"""
        cluster.broker(user, f"submit {options} -- sh -c 'id -u; hostname'")
        output, uid = cluster.head.path(f"{HOMES}/{user}/who"), FIRST_UID + USERS.index(user)
        assert (output.read_text().split(), output.stat().st_uid) == ([str(uid), host], uid)


def test_the_services_of_the_head_node_are_unprivileged(cluster):
    owners = cluster.head.run("for u in daemon mqtt; do stat -c %U /proc/$(cat /run/broker-$u.service); done")
    assert owners.stdout.split() == ["broker", "mosquitto"]


def test_a_user_can_read_no_secret_on_any_machine(cluster, bobs_job):
    places = f"/etc/broker /var/lib {HOMES}/bob"
    search = f"grep -rlE -D skip 'PRIVATE KEY|^password =|[$]7[$]|{SECRET}' {places} 2>/dev/null"
    for machine in (cluster.head, cluster.hosts[0]):
        assert "/etc/broker/" in machine.run(search, code=None).stdout
        assert machine.run(search, "carol", code=None).stdout == ""


@pytest.mark.parametrize(
    ("operation", "more"), [("cancel", {}), ("hold", {}), ("requeue", {}), ("signal", {"signal": 9})]
)
def test_a_user_cannot_steer_anothers_job(cluster, bobs_job, operation, more):
    answer = cluster.ask("user.carol", f"jobs/{operation}", {"ids": [bobs_job], **more})
    assert answer["result"]["changed"] == 0
    assert "bob" in answer["result"]["problems"][0]
    assert cluster.status(bobs_job)["state"] == "running"


def test_a_user_cannot_steer_by_owner_or_change_anothers_job(cluster, bobs_job):
    assert cluster.refusal("user.carol", "jobs/cancel", {"owner": "bob"}) == "forbidden"
    assert cluster.refusal("user.carol", "jobs/update", {"id": bobs_job, "name": "mine"}) == "forbidden"
    assert (cluster.status(bobs_job)["state"], cluster.status(bobs_job)["name"]) == ("running", "nap")


def test_only_the_owner_and_admins_read_a_jobs_command_and_output(cluster, bobs_job):
    for user, may in (("bob", True), ("alice", True), ("carol", False)):
        assert (SECRET in str(cluster.ask(f"user.{user}", "jobs/show", {"id": bobs_job}))) is may
        assert (SECRET in cluster.broker(user, f"logs {bobs_job}", code=0 if may else 1).stdout) is may


def test_only_admins_read_private_ads(cluster):
    ad = {"MyType": "Freezer", "Name": "f1", "PrivateAd": {"Code": SECRET}}
    assert cluster.ask("host.n02", "ads/update", ad)["result"]["inserted"] == 1
    public = cluster.ask("user.carol", "ads/query", {"type": "Freezer"})["result"]["ads"]
    assert (len(public), SECRET in str(public)) == (1, False)
    private = {"type": "Freezer", "private": True}
    assert cluster.refusal("user.carol", "ads/query", private) == "forbidden"
    assert SECRET in str(cluster.ask("user.alice", "ads/query", private))


def test_only_admins_steer_hosts_and_it_is_recorded(cluster):
    assert cluster.refusal("user.bob", "hosts/drain", {"hosts": ["n02"]}) == "forbidden"
    assert cluster.refusal("user.bob", "site/audit", {}) == "forbidden"
    for operation in ("hosts/drain", "hosts/resume"):
        assert "error" not in cluster.ask("user.alice", operation, {"hosts": ["n02"]})
    entries = cluster.ask("user.alice", "site/audit", {})["result"]["entries"]
    assert [entry["operation"] for entry in entries[:2]] == ["hosts/resume", "hosts/drain"]
    assert "alice" in entries[0]["admin"]


def test_each_kind_of_login_keeps_to_its_part(cluster, bobs_job):
    cluster.broker("root", "site add lyon")
    for principal in ("host.n02", "site.lyon"):
        assert cluster.refusal(principal, "jobs/offer", {"command": ["id"]}) == "forbidden"
        assert cluster.refusal(principal, "jobs/cancel", {"ids": [bobs_job]}) == "forbidden"
    assert cluster.refusal("user.carol", "hosts/report", {"journal": "x", "clock_ms": 1}) == "forbidden"
    read = {"id": bobs_job, "call": {"type": "read_output", "offset": 0}}
    assert cluster.refusal("host.n02", "jobs/call", read) == "forbidden"


def test_a_host_ends_only_the_jobs_that_it_was_given(cluster):
    with cluster.overhearing("host.n02", f"{SITE}/to/host.n02/#") as heard:
        job = cluster.broker(
            "bob", """submit --mem 50M --require 'Name == "n02"' -- sleep 900"""
        ).stdout.strip()
        text = wait_until(lambda: next((text for _, text in heard() if '"start"' in text), None), "it starts")
    orders = json.loads(text)
    exits = [{"attempt": orders["start"][0]["attempt"], "outcome": {"reason": "exit", "exit_code": 0}}]
    report = {"journal": orders["journal"], "clock_ms": 1, "exits": exits}
    cluster.broker("root", "host add n03")
    for host, state in (("host.n03", "running"), ("host.n02", "succeeded")):
        cluster.publish(host, f"from/{host}/hosts/report", report)
        cluster.ask(host, "site/status", {})  # answered after the report
        assert cluster.status(job)["state"] == state


def test_nobody_speaks_or_listens_in_anothers_name(cluster, bobs_job):
    cluster.publish("user.carol", "from/user.bob/jobs/cancel", {"ids": [bobs_job]})
    assert cluster.status(bobs_job)["state"] == "running"

    with cluster.overhearing("user.carol", "#") as heard:
        for user in ("user.bob", "user.carol"):
            cluster.ask(user, "site/status", {})
        wait_until(
            lambda: any(topic.endswith("carol/replies/raw") for topic, _ in heard()), "she is answered"
        )
    assert all(topic.startswith(f"{SITE}/to/user.carol/") for topic, _ in heard())

    anonymous = "mosquitto_pub -h head.example.org -p 8883 --cafile /etc/broker/ca.crt -t x -n"
    assert "not authorised" in cluster.head.run(anonymous, code=None).stderr


def test_a_job_never_runs_as_root(cluster):
    cluster.broker("root", "user add root")
    submit = "submit --config /etc/broker/credentials/user.root.toml --wait --mem 50M --chdir /run"
    refused = cluster.broker("root", f"{submit} -- touch {HOMES}/by-root", code=None)
    assert (refused.returncode != 0, "system account" in refused.stderr) == (True, True), refused.stderr
    assert not cluster.head.path(f"{HOMES}/by-root").exists()


def test_installing_in_a_home_follows_no_link_as_root(cluster):
    head = cluster.head
    head.run("mv .config real && ln -s /etc/systemd .config", "carol")
    refused = cluster.broker("root", "user add carol bob --install", code=1).stderr
    head.run("rm .config && mv real .config", "carol")
    assert ("Not installed for carol" in refused, f"Installed {HOMES}/bob/" in refused) == (True, True)
    assert not head.path("/etc/systemd/broker").exists()


def test_a_host_takes_a_new_password_and_its_jobs_run_on(cluster, bobs_job):
    cluster.broker("root", "host add n01 --replace")
    n01 = cluster.hosts[0]
    assert "was revoked" in n01.run("broker doctor", code=1).stdout
    new = cluster.head.path("/etc/broker/credentials/host.n01.toml").read_text()
    n01.run("broker host install /dev/stdin", stdin=new)
    n01.run("broker doctor")
    assert SECRET in cluster.broker("bob", f"logs {bobs_job}").stdout
    assert cluster.status(bobs_job)["state"] == "running"


def test_a_mosquitto_without_the_acl_is_refused(cluster):
    head, settings = cluster.head, "/etc/broker/mosquitto/mosquitto.conf"
    head.run(f"sed -i 's/^acl_file/#&/' {settings} && systemctl restart broker-mqtt.service")
    try:
        wait_until(lambda: "is unsafe" in head.logs(), "the daemon refuses the server")
        cluster.publish("user.carol", "from/user.bob/jobs/offer", {"command": ["id"], "name": "forged"})
        assert "is unsafe" in head.run("broker doctor", code=1).stdout
    finally:
        head.run(f"sed -i 's/^#acl_file/acl_file/' {settings} && systemctl restart broker-mqtt.service")
        wait_until(lambda: cluster.broker("bob", "status", code=None).returncode == 0, "the daemon is back")
    assert cluster.ask("user.bob", "jobs/list", {"name": "forged"})["result"]["jobs"] == []
