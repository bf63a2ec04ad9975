"""A site's MQTT server and wires, which drop, repeat, delay and so reorder messages."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from broker_daemon.simulation.faults.world import SECOND, World

DAEMON = "daemon"
LONGEST_DELAY_MS = 60 * SECOND  # longer than a lease, or a reboot
LONGEST_STALL_MS = 8 * SECOND

Receiver = Callable[[str, bytes], None]  # topic and payload
Link = tuple[str, str]  # sender and receiver


class Network:
    def __init__(self, world: World) -> None:
        self._world = world
        self._drops, self._repeats, self._delays = world.random.choices([0, 0.02, 0.1, 0.3], k=3)
        self._keeps_order = world.chance(0.3)  # as TCP does: a late message holds up those behind it
        self._stalled_until_ms: dict[Link, int] = {}
        self.receivers: dict[str, Receiver] = {}  # by login; whoever is absent is off the bus
        self.cuts: Counter[Link] = Counter()
        self._purges: Counter[str] = Counter()

    def send(self, sender: str, receiver: str, topic: str, payload: bytes) -> None:
        world, link = self._world, (sender, receiver)
        if sender not in self.receivers:
            return
        if self.cuts[link] or self._befalls(self._drops):
            world.tell(sender, "->", receiver, "DROPPED", payload)
            return
        for _ in range(2 if self._befalls(self._repeats) else 1):
            world.after(
                self._delay_ms(link), partial(self._deliver, link, topic, payload, self._purges[sender])
            )

    def purge(self, sender: str) -> None:
        """Lose all that it has under way."""
        self._purges[sender] += 1

    def _delay_ms(self, link: Link) -> int:
        world, is_late = self._world, self._befalls(self._delays)
        if not self._keeps_order:
            return world.up_to(LONGEST_DELAY_MS) if is_late else 1
        due_ms = world.now_ms + (world.up_to(LONGEST_STALL_MS) if is_late else 1)
        due_ms = self._stalled_until_ms[link] = max(due_ms, self._stalled_until_ms.get(link, 0))
        return due_ms - world.now_ms

    def _befalls(self, probability: float) -> bool:
        return not self._world.is_calm and self._world.chance(probability)

    def _deliver(self, link: Link, topic: str, payload: bytes, purges: int) -> None:
        sender, receiver = link
        if receiver in self.receivers and purges == self._purges[sender]:
            self._world.tell(sender, "->", receiver, topic.split("/", 5)[5], payload)
            self.receivers[receiver](topic, payload)
