"""Who hears which topic, inside the embedded server."""

from broker_daemon.bus import OnMessage


class Router:
    """A tree of topic filters, so that a message costs the same however many clients there are."""

    __slots__ = ("_below", "_receivers")

    def __init__(self) -> None:
        self._below: dict[str, Router] = {}
        self._receivers: set[OnMessage] = set()

    def add(self, topic_filter: str, receiver: OnMessage) -> None:
        node = self
        for level in topic_filter.split("/"):
            node = node._below.setdefault(level, Router())
        node._receivers.add(receiver)

    def remove(self, topic_filter: str, receiver: OnMessage) -> None:
        levels = topic_filter.split("/")
        path = [self]
        for level in levels:
            path.append(path[-1]._below[level])
        path[-1]._receivers.discard(receiver)
        while levels and not (path[-1]._receivers or path[-1]._below):
            path.pop()
            del path[-1]._below[levels.pop()]

    def route(self, topic: str, payload: bytes) -> None:
        receivers: set[OnMessage] = set()
        nodes = [self]
        for level in topic.split("/"):
            deeper = []
            for node in nodes:
                below = node._below
                if "#" in below:
                    receivers |= below["#"]._receivers
                if "+" in below:
                    deeper.append(below["+"])
                if level in below:
                    deeper.append(below[level])
            nodes = deeper
        for node in nodes:
            receivers |= node._receivers
            if "#" in node._below:  # a/# matches a too
                receivers |= node._below["#"]._receivers
        for receiver in receivers:
            receiver(topic, payload)


def is_filter(text: str) -> bool:
    *inner, last = text.split("/")
    plain = [level for level in inner if level != "+"] + ([] if last in ("+", "#") else [last])
    return bool(text) and not any("+" in level or "#" in level for level in plain)


def is_topic(text: str) -> bool:
    return bool(text) and "+" not in text and "#" not in text
