"""How much of each resource is booked, as a step function of time. Intervals are half-open."""

from bisect import bisect_left

from broker_daemon.model.needs import Resources

# Running jobs with no time limit are booked to end from here on, in the order of their starts.
# A wide job can then hold a planned start behind them, which keeps further endless jobs from passing it.
SOMEDAY = 2**50
ENDLESS = 2 * SOMEDAY  # the duration that must be free for such a job
NEVER = 2**62


class Diagram:
    """One resource: what running jobs hold, and the changes to come."""

    __slots__ = ("ahead", "capacity", "changes", "times", "used")

    def __init__(self) -> None:
        self.capacity = 0
        self.used = 0
        self.ahead = 0  # the sum of the bookings that are not running jobs; without any, use only falls
        self.times: list[int] = []
        self.changes: list[int] = []

    def change_at(self, time_ms: int, amount: int) -> None:
        times = self.times
        index = bisect_left(times, time_ms)
        if index == len(times) or times[index] != time_ms:
            times.insert(index, time_ms)
            self.changes.insert(index, amount)
        elif self.changes[index] == -amount:
            del times[index], self.changes[index]
        else:
            self.changes[index] += amount

    def earliest(self, amount: int, start_ms: int, duration_ms: int, before_ms: int) -> int:
        """The first start in [start_ms, before_ms) from which the amount stays free, or NEVER."""
        room, level = self.capacity - amount, self.used
        safe = room - self.ahead  # from this level on, nothing that is booked can be in the way
        if level <= safe:
            return start_ms
        if room < 0:
            return NEVER
        for time_ms, change in zip(self.times, self.changes, strict=False):
            if time_ms > start_ms:
                if level > room:
                    if time_ms >= before_ms:
                        return NEVER
                    start_ms = time_ms
                elif level <= safe or time_ms >= start_ms + duration_ms:
                    break
            level += change
        return start_ms


class Timeline:
    """The diagrams of one level: a host, a queue, a parallel environment, a cap, the site's counters."""

    __slots__ = ("bookings_ahead", "diagrams")

    def __init__(self, capacity: Resources) -> None:
        self.diagrams: dict[str, Diagram] = {}
        self.bookings_ahead = 0
        self.set_capacity(capacity)

    def set_capacity(self, capacity: Resources) -> None:
        """It may fall below what is in use."""
        for resource in (*self.diagrams, *capacity):
            self._diagram(resource).capacity = capacity.get(resource, 0)

    def hold(self, amounts: Resources, end_ms: int, sign: int = 1) -> None:
        """Count a running job, or with a sign of -1 take it off again."""
        for resource, amount in amounts.items():
            if amount:
                diagram = self.diagrams.get(resource) or self._diagram(resource)
                diagram.used += sign * amount
                diagram.change_at(end_ms, -sign * amount)

    def book(self, amounts: Resources, start_ms: int, end_ms: int, sign: int = 1) -> None:
        """Promise an interval, or with a sign of -1 take the promise back."""
        self.bookings_ahead += sign
        for resource, amount in amounts.items():
            diagram = self.diagrams.get(resource) or self._diagram(resource)
            diagram.ahead += sign * amount
            diagram.change_at(start_ms, sign * amount)
            diagram.change_at(end_ms, -sign * amount)

    def free(self, resource: str) -> int:
        """What running jobs leave."""
        diagram = self.diagrams.get(resource)
        return diagram.capacity - diagram.used if diagram and diagram.capacity > diagram.used else 0

    def lacking(self, amounts: Resources, now_ms: int, duration_ms: int) -> str | None:
        """A resource that keeps a job from starting now. An overdue job counts until it is released."""
        for resource, amount in amounts.items():
            diagram = self.diagrams.get(resource)
            if diagram is None or diagram.used + amount > diagram.capacity:
                return resource
            if diagram.ahead and diagram.earliest(amount, now_ms, duration_ms, now_ms + 1) == NEVER:
                return resource
        return None

    def earliest(self, amounts: Resources, start_ms: int, duration_ms: int, before_ms: int = NEVER) -> int:
        """The first start in [start_ms, before_ms) from which all the amounts stay free, or NEVER."""
        while True:
            tried_ms = start_ms
            for resource, amount in amounts.items():
                diagram = self.diagrams.get(resource)
                if diagram is None:
                    return NEVER
                start_ms = diagram.earliest(amount, start_ms, duration_ms, before_ms)
                if start_ms >= before_ms:
                    return NEVER
            if start_ms == tried_ms or not self.bookings_ahead:
                return start_ms

    def _diagram(self, resource: str) -> Diagram:
        if resource not in self.diagrams:
            self.diagrams[resource] = Diagram()
        return self.diagrams[resource]
