"""The work that one request may still cause. The core has no clock, so work is counted instead."""

STEPS_PER_REQUEST = 100_000


class Budget:
    """A step is about one operator of an expression. Work starts only while some steps are left."""

    __slots__ = ("left",)

    def __init__(self, steps: int = STEPS_PER_REQUEST) -> None:
        self.left = steps
