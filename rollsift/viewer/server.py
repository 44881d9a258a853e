"""The viewer's server: on loopback, for whoever has its token, and only to be read from."""

import asyncio
import contextlib
import hmac
import html
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial

import pyarrow as pa
from aiohttp import web

from rollsift.errors import RunError, UserError
from rollsift.media.files import Media, UnreadableFile
from rollsift.report.markup import Html, el
from rollsift.report.thumbnails import thumbnail
from rollsift.settings.flags import check
from rollsift.viewer.grid_page import GridPage
from rollsift.viewer.group_page import GroupPage
from rollsift.viewer.layout import Asked, Elsewhere
from rollsift.viewer.media import for_browsers
from rollsift.viewer.pages import Pages
from rollsift.viewer.query import Query
from rollsift.viewer.responses_page import ResponsesPage
from rollsift.viewer.rows import Row
from rollsift.viewer.run import Run

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
Page = Callable[[Asked], Html | Iterator[Html]]  # which draws it whole, or in pieces
_LOOPBACK = "127.0.0.1"
_HOSTS = (_LOOPBACK, "localhost", "::1")  # at any port, since ssh may forward another
# One of these lets a request have any host name. Other sites' pages still lack the token.
_OF_A_PROXY = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Context")
_LONGEST_ADDRESS = 2 << 20  # as in Chromium, so that a search which is too long is told why
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "img-src 'self' data:; media-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",  # every address holds the token
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def listen(port: int) -> socket.socket:
    """Returns a socket that listens on loopback. Port 0 is any free one."""
    check(port in range(1 << 16), f"a port is a number from 0 to 65535, not {port!r}")
    try:
        return socket.create_server((_LOOPBACK, int(port)))
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise UserError(f"cannot listen on port {port}: {cause}. Name another, or none") from None


class Site:
    """The pages under one folder of the address, which last as long as their runs do."""

    def __init__(
        self, runs: Sequence[Run], pages: Mapping[str, Page], fault: Callable[[str], Html]
    ) -> None:
        self._runs, self._fault = runs, fault
        self.routes: dict[str, Handler] = {
            path: partial(self._page, page) for path, page in pages.items()
        }

    async def _page(self, page: Page, request: web.Request) -> web.StreamResponse:
        def draw() -> tuple[int, Html | Iterator[Html]]:
            try:
                for run in self._runs:
                    run.check_unchanged()
                return 200, page({k: v for k, v in request.query.items() if k != "token"})
            except Elsewhere as moved:
                return 302, moved.address
            except UserError as error:
                return 400, self._fault(str(error))
            except Exception as error:  # a damaged file, say. The other pages go on
                return 500, self._fault(f"{type(error).__name__}: {error}")

        status, drawn = await asyncio.to_thread(draw)
        if not isinstance(drawn, str):
            return await _in_pieces(drawn, request)
        if status == 302:
            return web.Response(status=status, headers={"Location": html.unescape(drawn)})
        return web.Response(status=status, text=drawn, content_type="text/html")


class RunSite(Site):
    """A run's pages, with its report, its pictures and its clips."""

    def __init__(self, run: Run, token: str, title: str) -> None:
        self._run, pages = run, Pages(run, token, title)
        routes: dict[str, Page] = {"": pages.home, "groups": pages.groups, "rows": pages.rows}
        routes["responses"] = ResponsesPage(run, token, title).responses
        routes["group"] = GroupPage(run, token, title).group
        routes["grid"] = GridPage(run, token, title).grid
        super().__init__([run], routes | {"report": pages.report}, pages.fault)
        self.routes["media"] = self._media
        # A page asks for each picture of its group, and a grid for those of a few groups at once.
        self._rows_of = lru_cache(6)(self._look_up)
        self._one_lookup = threading.Lock()

    async def _media(self, request: web.Request) -> web.StreamResponse:
        try:
            kind, content = await asyncio.to_thread(self._read_media, request.query)
            start, stop, _ = request.http_range.indices(len(content))
        except (UnreadableFile, UserError, RunError, OSError, pa.ArrowException) as error:
            return _plain(404, str(error))
        except ValueError:
            start = stop = 0
        if start >= stop:
            return _plain(416, "That part of the file does not exist.")
        response = web.Response(body=content[start:stop], content_type=kind)
        response.headers["Accept-Ranges"] = "bytes"  # without which a clip cannot be sought in
        if "Range" in request.headers:
            response.set_status(206)
            response.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
        return response

    def _read_media(self, asked: Asked) -> tuple[str, bytes]:
        group, rollout = asked.get("group", ""), asked.get("rollout", "")
        with self._one_lookup:
            row = self._rows_of(group, "" if group else rollout).get(rollout)
        if not (row and (media := self._run.media.of(row))):
            raise UserError("the run names no such picture or clip")
        check(not (fault := self._run.media.fault(row, media)), fault)
        found = self._as_shown(media, "still" in asked)
        check(not (fault := self._run.media.fault(row, media)), fault)  # while it was being read
        return found

    def _as_shown(self, media: Media, is_still: bool) -> tuple[str, bytes]:
        if not is_still:
            return for_browsers(media)
        if isinstance(still := thumbnail(media), str):
            raise UnreadableFile(still)
        return "image/jpeg", still

    def _look_up(self, group: str, rollout: str) -> dict[str, Row]:
        run = self._run
        rows = [row for each in run.groups.with_ids([group]) for row in run.rollouts(each)]
        return {row.id: row for row in [*rows, run.rollout(Query(rollout))] if row}


class Viewer:
    """Serves from a thread of its own, until it is closed or the process ends.

    Args:
        sites: given the token, returns the sites by their folders, such as "" or "a/".
    """

    def __init__(
        self, listening: socket.socket, sites: Callable[[str], Mapping[str, Site]]
    ) -> None:
        self._token = secrets.token_urlsafe(24)
        self.address = f"http://{_LOOPBACK}:{listening.getsockname()[1]}/?token={self._token}"
        app = web.Application(middlewares=[self._guard])
        for folder, site in sites(self._token).items():
            for path, handler in site.routes.items():
                app.router.add_get(f"/{folder}{path}", handler)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=1, max_line_size=_LONGEST_ADDRESS
        )
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="rollsift view", daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(listening), self._loop).result()

    @classmethod
    def of_run(cls, run: Run, listening: socket.socket, title: str) -> "Viewer":
        return cls(listening, lambda token: {"": RunSite(run, token, title)})

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start(self, listening: socket.socket) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, listening).start()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host, given = request.host.lower(), request.query.get("token", "")
        host = host.rpartition(":")[0] if host.rpartition(":")[2].isdigit() else host
        if host.strip("[]") not in _HOSTS and not any(map(request.headers.get, _OF_A_PROXY)):
            said = "as localhost or 127.0.0.1, or through a proxy that sends X-Forwarded-For"
            response = _plain(403, f"The viewer answers only {said}.")
        elif not hmac.compare_digest(given.encode(errors="replace"), self._token.encode()):
            response = _plain(403, "Open the address that rollsift view printed, with its token.")
        else:
            response = await handler(request)
        response.headers.update(_HEADERS)
        return response


async def _in_pieces(pieces: Iterator[Html], request: web.Request) -> web.StreamResponse:
    """Sends each piece once it is drawn. When the reader leaves, no more are drawn."""
    unbuffered = {"Content-Type": "text/html; charset=utf-8", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=_HEADERS | unbuffered)

    def draw() -> Html | None:
        try:
            return next(pieces, None)
        except Exception as error:  # too late for a status
            return el("p.warning", f"This page is unfinished. {type(error).__name__}: {error}")

    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        while request.method == "GET" and (piece := await asyncio.to_thread(draw)):
            await response.write(piece.encode())
    return response


def _plain(status: int, text: str) -> web.StreamResponse:
    return web.Response(status=status, text=text + "\n")
