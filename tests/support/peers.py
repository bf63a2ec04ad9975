"""A running `Bus` whose messages and changes of connection can be awaited."""

import asyncio
from contextlib import asynccontextmanager


class Peer:
    def __init__(self, bus):
        self.bus = bus
        self.publish = bus.publish
        self.messages = asyncio.Queue()
        self.changes = asyncio.Queue()

    async def receive(self):
        return await asyncio.wait_for(self.messages.get(), 20)

    async def until(self, up):
        async with asyncio.timeout(20):
            while await self.changes.get() != up:
                pass


@asynccontextmanager
async def peer(bus, *subscriptions, up=True):
    """Runs the bus, and waits until it is up, or with `up=False` until a try has failed."""
    end = Peer(bus)
    running = asyncio.create_task(
        bus.run(subscriptions, lambda *message: end.messages.put_nowait(message), end.changes.put_nowait)
    )
    try:
        await end.until(up)
        yield end
    finally:
        running.cancel()
        await asyncio.wait([running])
    assert running.cancelled()
