"""The dashboard's HTTP server. The token starts every path, since a cookie would reach other ports too."""

import re
import secrets
from collections.abc import Callable
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from broker_daemon.bus.service import stop_requested
from broker_daemon.client.connection import Connection
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.protocol.envelope import Empty, Problem
from broker_daemon.protocol.overview import OVERVIEW
from broker_daemon.web.pacing import Pacer
from broker_daemon.web.questions import QUESTIONS

LOOPBACK = "127.0.0.1"
PATIENCE_S = 3
ASSETS = Path(__file__).with_name("static")

# With any port, since a tunnel has its own.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_STATUSES = {
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.BUSY: 429,
    Code.FAILED: 502,
    Code.UNREACHABLE: 503,
    Code.OUTCOME_UNKNOWN: 503,
}


class Dashboard:
    def __init__(self, connection: Connection) -> None:
        self.token = secrets.token_urlsafe(24)
        self._connection = connection
        self._pacer = Pacer()
        self._assets = {
            path.relative_to(ASSETS).as_posix(): (path.read_bytes(), _TYPES[path.suffix])
            for path in ASSETS.rglob("*")
            if path.suffix in _TYPES
        }

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._guard])
        application.on_response_prepare.append(_add_headers)
        application.add_routes(
            [
                web.get("/{token}", self._to_page),
                web.get("/{token}/api/{question}", self._answer),
                web.get("/{token}/{asset:.*}", self._asset),
            ]
        )
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # A page elsewhere can point a name of its own at the loopback, but cannot hide that name.
        if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
            raise web.HTTPForbidden(text="The dashboard answers only as 127.0.0.1 or localhost.\n")
        offered = request.rel_url.raw_path[1:].partition("/")[0]
        if not offered.isascii() or not secrets.compare_digest(offered, self.token):
            raise web.HTTPForbidden(text="Open the whole address that `broker dashboard` printed.\n")
        return await handler(request)

    async def _to_page(self, _: web.Request) -> web.Response:
        raise web.HTTPFound(f"/{self.token}/")

    async def _asset(self, request: web.Request) -> web.Response:
        asset = self._assets.get(request.match_info["asset"] or "index.html")
        if asset is None:
            raise web.HTTPNotFound
        lasting = {"Cache-Control": "private, max-age=86400"}  # other assets come with another token
        return web.Response(body=asset[0], content_type=asset[1], charset="utf-8", headers=lasting)

    async def _answer(self, request: web.Request) -> web.Response:
        try:
            body, age_s = await self._ask(request.match_info["question"], request.query.get("q", "{}"))
        except BrokerError as error:
            problem = msgspec.json.encode(Problem(error.code, str(error)))
            return web.Response(
                body=problem, status=_STATUSES.get(error.code, 400), content_type="application/json"
            )
        return web.Response(
            body=body, content_type="application/json", headers={"Age-Ms": f"{1000 * age_s:.0f}"}
        )

    async def _ask(self, name: str, text: str) -> tuple[bytes, float]:
        if name not in QUESTIONS:
            raise BrokerError("The dashboard has no such question.", Code.NOT_FOUND)
        question = QUESTIONS[name]
        try:
            request = msgspec.json.decode(text, type=question.request)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BrokerError(f"The address holds a bad value: {error}.") from None

        async def ask() -> bytes:
            return msgspec.json.encode(await question.ask(self._connection, request))

        return await self._pacer.answer((name, msgspec.json.encode(request)), ask)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


async def serve(connection: Connection, port: int, on_ready: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM. Raises at once if the site cannot be asked or the port is taken."""
    await connection.call(OVERVIEW, Empty())
    connection.patience_s = PATIENCE_S
    dashboard, stopping = Dashboard(connection), stop_requested()
    runner = web.AppRunner(dashboard.application(), access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, LOOPBACK, port).start()
        except OSError as error:
            raise BrokerError(
                f"Cannot serve on port {port}: {error.strerror}. Choose another --port, or leave it out.",
                Code.FAILED,
            ) from None
        on_ready(f"http://{LOOPBACK}:{runner.addresses[0][1]}/{dashboard.token}/")
        await stopping.wait()
    finally:
        await runner.cleanup()
