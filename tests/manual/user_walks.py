"""What the reader of each page has at hand, and what they should see."""

import os
import re
import shutil
import urllib.request
from collections import Counter

from broker_daemon.client import Client
from tests.manual.terminal import exchanges
from tests.support.mosquitto import wait_until
from tests.support.needs import need, need_our_python
from tests.support.workloads import swf_line


def ends(terminal):
    """How many jobs ended in each state, once all have."""
    with Client(config=terminal.config) as client:
        return Counter(job.state for job in client.wait_all([job.id for job in client.jobs()], timeout_s=60))


def from_top_to_bottom(page, own_site):
    own_site.follow(page)
    assert ends(own_site).keys() <= {"succeeded"}


def without_a_site(page, no_site):
    no_site.follow(page)


def need_mqtt_clients():
    need(shutil.which("mosquitto_pub"), "mosquitto-clients is not installed")


def readme(page, no_site):
    need(not os.path.exists("/etc/broker/client.toml"), "this machine belongs to a real cluster")
    no_site.start(page.take("broker up").text, until="is ready")
    assert "hello" in no_site.type(page.take("broker logs"))
    assert (no_site.folder / "broker-3.out").read_text() == "100\n"
    assert no_site.type(page.take("import Client")) == "succeeded b'hello\\n'\n"
    need_mqtt_clients()
    printed = no_site.follow(page)
    assert re.search(r"lab-2 +-79.5", printed)
    assert '{"result":{"id":"5"}}' in printed
    assert '"state":"succeeded"' in printed


def jobs(page, own_site):
    scripts = [
        "train.sh",
        "step.sh",
        "jobs/a.sh",
        "jobs/b.sh",
        "fetch.sh",
        "align.sh",
        "report.sh",
        "alert.sh",
    ]
    own_site.write_scripts(*scripts)
    own_site.write("train.py", "print('trained')\n")
    own_site.write("files.txt", "train.sh\ntrain.py\n")
    own_site.write("commands.txt", "date\nls | wc -l\n")
    own_site.write("resume.sh", page.take("trap ").text)
    assert "hello" in own_site.follow(page)
    assert ends(own_site) == {"succeeded": 13, "cancelled": 2}  # the alert, and the one cancelled by name
    assert (own_site.folder / "train.py.bak").exists()

    own_site.write("save-state", "touch state\n")
    own_site.write("simulate", "[ -e state ] && exec echo resumed; touch running; exec sleep 600\n")
    own_site.run("job=$(broker submit --time 4h --signal USR1@5m resume.sh)")
    wait_until((own_site.folder / "running").exists, "the job runs")
    assert "resumed" in own_site.run("broker signal USR1 $job; broker wait $job; broker logs $job")


def python(page, own_site):
    assert own_site.follow(page) == "succeeded\n['2_2']\n0\n"


def interactive(page, own_site):
    own_site.install("jupyter", 'echo "http://$4:8888/lab?token=t"')
    printed = own_site.follow(page)
    assert printed.endswith(":8888/lab?token=t\n5\n")


def dashboard(page, own_site):
    [(command, _)] = exchanges(page.take("$ broker dashboard"))
    address = re.search(r"http://127\.0\.0\.1:\d+/\S+/", own_site.start(command, until="/\n"))[0]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as answer:
        assert answer.headers.get_content_type() == "text/html"
    own_site.follow(page)


def expressions(page, no_site):
    assert no_site.follow(page).endswith("True\n4\n")


def simulation(page, own_site):
    trace = "; MaxProcs: 4\n" + "".join(swf_line(number, at=number, cpus=3) for number in range(1, 20))
    for name in ("KTH-SP2.swf", "kth.swf", "sdsc.swf", "ctc.swf"):
        own_site.write(name, trace)
    own_site.run("gzip KTH-SP2.swf; broker submit --wait -- true")
    own_site.follow(page)
    assert len((own_site.folder / "jobs.csv").read_text().splitlines()) == 1 + 2 * 19


def queue_order(page, own_site):
    [(command, shown)] = exchanges(page.take("$ broker shares"))
    own_site.run("broker submit --wait -- true")
    header = shown.splitlines()[0].split()
    assert header in map(str.split, own_site.run(command).splitlines())
    own_site.follow(page)


def migrating(page, own_site):
    own_site.write_scripts("job.sh")
    own_site.write("Snakefile", 'rule all:\n    output: "made"\n    shell: "touch made"\n')
    need(own_site.run("command -v snakemake || true"), "the extra `workflows` is not installed")
    own_site.run('snakemake() { command snakemake --seconds-between-status-checks 1 "$@"; }')  # not 10
    own_site.follow(page)
    assert ends(own_site) == {"succeeded": 3}
    assert all((own_site.folder / name).exists() for name in ("made", "numbers.txt", "shuffled/2.txt"))


def ads(page, cluster, on_cluster):
    assert re.search(r"lab-2 +-79.5", on_cluster.type(page.take("broker ads publish")))
    assert "'Celsius': -65" in on_cluster.type(page.take("client.publish_ads"))

    need_mqtt_clients()
    login = cluster.login("alice")
    on_cluster.write("ca.crt", login.ca)
    options = page.block("-P PASSWORD").text.replace("PASSWORD", login.password)
    options = options.replace("head.example.org", login.address).replace("8883", str(login.port))
    on_cluster.write(".config/mosquitto_pub", options.replace("/etc/broker/", ""))
    on_cluster.type(page.take("mosquitto_pub -t"))
    with cluster.client() as client:
        wait_until(lambda: client.ads("Storage", where="FreeGB >= 0"), "the ad arrives")
        on_cluster.run(f"BROKER_CONFIG={cluster.config('admin')}")
        on_cluster.follow(page)
        assert len(client.ads("Machine")) == 2


def matchmaking(page, on_cluster):
    on_cluster.write_scripts("train.sh")
    assert "GPUMemory" in on_cluster.follow(page)
    assert ends(on_cluster) == {"succeeded": 1}


def hosts(page, cluster, on_cluster):
    need(shutil.which("mpirun"), "Open MPI is not installed")
    need_our_python(cluster.user)
    on_cluster.write_scripts("train.sh")
    on_cluster.write("solver", "#!/bin/sh\necho $BROKER_HOST >> ranks\n")
    on_cluster.follow(page)
    assert ends(on_cluster) == {"succeeded": 2}
    assert Counter((on_cluster.folder / "ranks").read_text().split()) == {"n01": 4, "n02": 4}


def planning(page, no_site, on_cluster):
    no_site.start("broker up --dir site --cpus 4", until="is ready")
    no_site.run("export BROKER_CONFIG=site")
    no_site.type(page.take("$ broker why"))
    assert "running" in no_site.run("broker jobs 3")
    on_cluster.write_scripts("solve.sh")
    on_cluster.follow(page)
    assert ends(on_cluster) == {"succeeded": 1}


def reservations(page, cluster, on_cluster):
    on_cluster.write_scripts("train.sh")
    maintenance = page.take("--hosts")
    assert "active" in on_cluster.follow(page)
    on_cluster.run(f"BROKER_CONFIG={cluster.config('admin')}")
    on_cluster.type(maintenance)
    assert len(cluster.json("reserve", "list")) == 3
