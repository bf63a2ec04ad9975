"""An event loop on a thread of its own, for callers that block."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class BackgroundLoop:
    """The caller's own thread will not do: a notebook runs a loop there, and keepalives must go on."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="broker-client", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):  # on leaving, it cancels what is left
            self._loop.run_forever()

    def run(self, start: Callable[[], Awaitable[T]]) -> T:
        """Await what `start` gives. Interrupting the caller cancels it."""

        async def awaited() -> T:
            return await start()

        future = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        try:
            return future.result()
        finally:
            with suppress(RuntimeError):  # another thread has closed the loop
                future.cancel()

    def stop(self, last_step: Callable[[], Awaitable[Any]]) -> None:
        if self.process != os.getpid():
            return  # a forked child has no such thread, and the socket is its parent's

        async def finish() -> None:
            try:
                await last_step()
            finally:
                self._loop.stop()

        asyncio.run_coroutine_threadsafe(finish(), self._loop)
        if threading.current_thread() is not self._thread:
            self._thread.join()
