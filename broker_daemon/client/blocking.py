"""Every call of the client, for code that does not await. The logic is all in `AsyncClient`."""

import os
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

from broker_daemon.client.asynchronous import AsyncClient
from broker_daemon.client.background import BackgroundLoop
from broker_daemon.client.connection import DEFAULT_PATIENCE_S
from broker_daemon.config.login import Login, find_login

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Awaitable[T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        loop, client = self._opened()
        return loop.run(lambda: method(client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncIterator[T]],
) -> Callable[Concatenate["Client", P], Iterator[T]]:
    @wraps(method)
    def iterate(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        loop, client = self._opened()
        values = method(client, *args, **kwargs)
        while True:
            try:
                yield loop.run(values.__anext__)
            except StopAsyncIteration:
                return

    return iterate


class Client:
    """Finds its site as the `broker` command does, unless `config` names a credential file.

    A call that gets no answer for `patience_s` raises; with `math.inf` it rides out any outage.
    Threads may share one, and a forked child may go on using its parent's.
    """

    def __init__(
        self, config: Login | Path | str | None = None, *, patience_s: float = DEFAULT_PATIENCE_S
    ) -> None:
        self._login = config if isinstance(config, Login) else find_login(config)
        self._patience_s = patience_s
        self._lock = threading.Lock()
        self._open: tuple[BackgroundLoop, AsyncClient] | None = None
        self._stop: Callable[[], object] = lambda: None

    def _opened(self) -> tuple[BackgroundLoop, AsyncClient]:
        with self._lock:
            if self._open is None or self._open[0].process != os.getpid():
                loop, client = self._open = (
                    BackgroundLoop(),
                    AsyncClient(self._login, patience_s=self._patience_s),
                )
                self._stop = weakref.finalize(self, loop.stop, client.close)
            return self._open

    def close(self) -> None:
        with self._lock:
            self._open = None
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    submit = _blocking(AsyncClient.submit)
    submit_many = _blocking(AsyncClient.submit_many)
    offer = _blocking(AsyncClient.offer)
    offer_many = _iterating(AsyncClient.offer_many)

    jobs = _blocking(AsyncClient.jobs)
    show = _blocking(AsyncClient.show)
    wait = _blocking(AsyncClient.wait)
    wait_all = _blocking(AsyncClient.wait_all)
    history = _blocking(AsyncClient.history)
    usage = _blocking(AsyncClient.usage)

    cancel = _blocking(AsyncClient.cancel)
    hold = _blocking(AsyncClient.hold)
    release = _blocking(AsyncClient.release)
    requeue = _blocking(AsyncClient.requeue)
    signal = _blocking(AsyncClient.signal)
    update = _blocking(AsyncClient.update)

    status = _blocking(AsyncClient.status)
    hosts = _blocking(AsyncClient.hosts)
    drain = _blocking(AsyncClient.drain)
    resume = _blocking(AsyncClient.resume)
    forget = _blocking(AsyncClient.forget)
    audit = _blocking(AsyncClient.audit)

    sites = _blocking(AsyncClient.sites)
    reclaim = _blocking(AsyncClient.reclaim)

    shares = _blocking(AsyncClient.shares)

    ads = _blocking(AsyncClient.ads)
    publish_ads = _blocking(AsyncClient.publish_ads)
    merge_ad = _blocking(AsyncClient.merge_ad)
    remove_ads = _blocking(AsyncClient.remove_ads)

    why = _blocking(AsyncClient.why)
    dry_run = _blocking(AsyncClient.dry_run)

    reserve = _blocking(AsyncClient.reserve)
    update_reservation = _blocking(AsyncClient.update_reservation)
    remove_reservation = _blocking(AsyncClient.remove_reservation)
    reservations = _blocking(AsyncClient.reservations)

    output = _blocking(AsyncClient.output)
    stream_output = _iterating(AsyncClient.stream_output)
