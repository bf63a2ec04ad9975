"""A client that has nothing but `mosquitto_pub` and `mosquitto_sub`."""

import json
import os
import queue
import shutil
import subprocess
import threading
from contextlib import contextmanager

from broker_daemon.protocol.topics import from_topic, to_topic
from tests.support.mosquitto import wait_until
from tests.support.needs import need


class RawClient:
    def __init__(self, login):
        self.name = os.urandom(4).hex()
        self.login = login
        self.options = [
            "-h",
            login.address,
            "-p",
            str(login.port),
            "-u",
            login.principal,
            "-P",
            login.password,
        ]
        self.replies, self.ended = queue.Queue(), queue.Queue()

    def publish(self, levels, payload, *flags):
        topic = from_topic(self.login.site, self.login.principal, levels)
        payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        subprocess.run(["mosquitto_pub", *self.options, "-t", topic, "-s", *flags], input=payload, check=True)

    def ask(self, operation, payload, request_id=None):
        request_id = request_id or os.urandom(4).hex()
        self.publish(f"{operation}/{self.name}/{request_id}", payload)
        while (reply := self.replies.get(timeout=20)).get("id") != request_id:
            pass
        return reply

    def read(self, lines):
        for line in lines:
            topic, _, payload = line.partition(" ")
            (self.ended if topic.endswith("/jobs/ended") else self.replies).put(json.loads(payload))


@contextmanager
def raw_client(login):
    need(shutil.which("mosquitto_sub"), "mosquitto-clients is not installed")
    client = RawClient(login)
    channels = [f"replies/{client.name}", "replies", "jobs/ended"]
    topics = [word for each in channels for word in ("-t", to_topic(login.site, login.principal, each))]
    with subprocess.Popen(
        ["mosquitto_sub", *client.options, "-v", *topics], stdout=subprocess.PIPE, text=True
    ) as sub:
        reader = threading.Thread(target=client.read, args=[sub.stdout])
        reader.start()
        try:
            wait_until(
                lambda: client.publish(f"site/status/{client.name}/hello", {}) or not client.replies.empty(),
                "mosquitto_sub listens",
            )
            client.ask("site/status", {})  # whatever else was on its way comes before this
            yield client
        finally:
            sub.kill()
            reader.join()
