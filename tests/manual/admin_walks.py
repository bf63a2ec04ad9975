"""The pages whose commands need root, typed on throw-away machines by the admin alice."""

import json
import re

from broker_daemon.cluster import certificates
from tests.manual.pages import Page
from tests.support.machines import HEAD, HOMES, machines
from tests.support.mosquitto import wait_until


def type_on(machine, block):
    """Line by line, since the machines have no `sudo`. Gives what was printed."""
    printed = ""
    for line in block.text.splitlines():
        user = "root" if line.startswith("sudo ") else "alice"
        command = re.sub("^sudo ", "SUDO_USER=alice ", line)
        printed += machine.run(f"cd {HOMES}/alice; {command}", user).stdout
    return printed


def listing(machine, command):
    return json.loads(machine.run(f"broker {command} --json", "alice").stdout)


def hand_over(source, name):
    """Copy a credential file to alice's home, which every machine shares."""
    source.run(f"cp /etc/broker/credentials/{name} {HOMES}/alice")


def set_up_lab(page, head, host):
    type_on(head, page.take("--site lab"))
    hand_over(head, "host.n01.toml")
    type_on(host, page.take("host install host.n01.toml"))
    wait_until(lambda: listing(head, "hosts"), "the host joins")


def cluster(page, tmp_path):
    with machines(tmp_path, ["n01"], ["alice"]) as (head, host):
        set_up_lab(page, head, host)
        assert "idle" in type_on(head, page.take("broker doctor"))

    authority = certificates.make_authority("campus")
    server = certificates.make_server_certificate(authority, [HEAD])
    (tmp_path / "alice/key.pem").write_text(server)
    for name, text in {"fullchain.pem": server, "campus-ca.pem": authority}.items():
        (tmp_path / "alice" / name).write_text(certificates.public_pem(certificates.certificates_in(text)))
    for block in page.take_rest():  # each is another way to set up a head node
        with machines(tmp_path, [], ["alice"]) as (head,):
            head.run("rm -r .config", "alice")
            type_on(head, block)


def operating(page, tmp_path):
    with machines(tmp_path, [], ["alice"]) as (head,):
        type_on(head, Page("docs/cluster.md").block("--site lab"))
        head.run("broker submit --hold --name early -- true", "alice")
        type_on(head, page.take("broker backup"))
        head.run("broker submit --hold --name late -- true", "alice")
        for block in page.take_rest():
            type_on(head, block)
        assert [job["name"] for job in listing(head, "jobs")] == ["early"]


def delegation(page, tmp_path):
    with machines(tmp_path, ["paris"], ["alice", "lea", "amartin", "guest1"]) as (lyon, paris):
        lyon.run(f"broker init --site lyon --address {HEAD} --admin lea --install && broker host add n01")
        lyon.run("""printf 'login = "host.toml"\ncpus = 64\n' > /etc/broker/agent.toml""")
        lyon.run("broker host install /etc/broker/credentials/host.n01.toml")
        paris.run("broker init --site paris --address paris --admin alice --install")

        type_on(lyon, page.take("site add paris"))
        lyon.run("cat >> /etc/broker/daemon.toml", stdin=page.block("[peers.paris]").text)
        hand_over(lyon, "site.paris.toml")
        type_on(paris, page.take("install -o broker"))
        paris.run("cat >> /etc/broker/daemon.toml", stdin=page.block("[peers.lyon]").text)
        reload = page.take("systemctl reload")
        for site in (lyon, paris):
            type_on(site, reload)
        wait_until(lambda: [peer["state"] for peer in listing(paris, "sites")] == ["up"], "lyon answers")
        assert "lyon" in type_on(paris, page.take("broker doctor"))

        paris.run("chmod 1777 . && echo 'id -un' > simulate.sh", "alice")  # both accounts work in this folder
        for block in page.take_rest():
            type_on(paris, block)
        assert paris.run("broker wait 1 2 >&2 && broker logs 2", "alice").stdout == "amartin\n"
