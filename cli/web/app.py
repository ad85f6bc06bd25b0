"""The page's routes. A GET changes nothing, and a POST takes JSON and answers with what the page does next."""

import os
import time
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any

import anyio
import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from runtime.adapters.snapshots.snapshot import logged
from runtime.app.archive import Archive
from runtime.app.attach.protocol import MAX_REQUEST_BYTES, TOO_LARGE
from runtime.app.export.html import templates
from runtime.app.travel.index import LogIndex, SentRequest
from runtime.cli.rewinding import planned_change
from runtime.cli.summaries import labels
from runtime.cli.text import from_home, local_date
from runtime.cli.web import inputs, travel
from runtime.cli.web.compare import compare
from runtime.cli.web.files import step_diff, tree_at
from runtime.cli.web.guard import LOCKED_DOWN, Access, Guard
from runtime.cli.web.listing import MAX_ROWS, listing
from runtime.cli.web.runs import NotFound, RunCache, StoredRun, parent_of
from runtime.cli.web.stream import EventStream, LiveOutput, Parts
from runtime.cli.web.views import STEPS_SHOWN, Address, RunView, require_step
from runtime.errors import Failure, InputError, StaleAnswer
from runtime.view.wording import count, visible

POLL_SECONDS, SLOW_POLL_SECONDS = 0.1, 1.0
STATIC = {
    "entries.css": ("runtime.app.export", "entries.css", "text/css"),
    "web.css": ("runtime.cli.web", "static/web.css", "text/css"),
    "web.js": ("runtime.cli.web", "static/web.js", "text/javascript"),
}
STATUS_CODES = (NotFound, 404), (StaleAnswer, 409), (InputError, 400), (Failure, 503)


class Site:
    """The request handlers."""

    def __init__(self, archive: Archive, base: str, stopping: Callable[[], bool]) -> None:
        self._archive, self._base, self._stopping, self._runs = archive, base, stopping, RunCache(archive)
        self._templates = templates("runtime.cli.web", runs_url=f"{base}/runs")
        self._templates.globals.update(
            base=base, logged=logged, local_date=local_date, planned_change=planned_change, from_home=from_home,
            labels=labels, ago=_ago, decode=msgspec.json.decode, max_rows=MAX_ROWS, steps_shown=STEPS_SHOWN,
        )  # fmt: skip

    async def run_list(self, request: Request) -> Response:
        """Lists the runs."""
        search = request.query_params.get("search", "")
        return self._page("runs.jinja", listing=await listing(self._archive, search), search=search)

    async def run_list_events(self, request: Request) -> Response:
        """Keeps the list current."""
        search = request.query_params.get("search", "")

        async def draw() -> Parts:
            return {"runs": self._part("runs", await listing(self._archive, search), search)}

        return EventStream(draw, SLOW_POLL_SECONDS, self._stopping)

    async def run(self, request: Request) -> Response:
        """Shows a run, now or at a step."""
        view, shown, problem = await self._view(request), None, ""
        # A long run that has no index yet opens without its pane, which the script then asks for.
        deferred = view.index is None and request.headers.get("sec-fetch-dest") == "document"
        try:
            shown = None if deferred else await self._pane(view)
        except Failure as error:
            problem = str(error)
        await view.load_preview()
        return self._page("run.jinja", view=view, shown=shown, problem=problem)

    async def run_events(self, request: Request) -> Response:
        """Keeps a run's page current."""
        stored = await self._stored(request)
        output, drawn = LiveOutput(self._archive, stored.id), None

        async def draw() -> Parts:
            nonlocal drawn
            view = await self._view(request, indexed=True)
            view.offered = output.question
            parts = {"draft": self._part("draft", view, output)}
            if drawn != (now := (view.stored, view.transcript.state.seq, view.live, view.offered)):
                drawn = now
                await view.load_preview()
                parts |= {name: self._part(name, view) for name in ("head", "bars", "feed", "dock")}
            return parts

        beside = [output.follow] if _address(request).step is None else []
        return EventStream(draw, SLOW_POLL_SECONDS if stored.on_cluster else POLL_SECONDS, self._stopping, *beside)

    async def parent(self, request: Request) -> Response:
        """Leads from a subagent's run to the one that it works for."""
        return RedirectResponse(f"{self._base}/runs/{await parent_of(self._archive, request.path_params['run'])}")

    async def request_json(self, request: Request) -> Response:
        """Returns a step's messages and tools, byte for byte."""
        view = await self._view(request, indexed=True)
        sent = _sent(await view.stored.index(), view.step)
        body = b'{"messages":[%s],"tools":[%s]}' % (b",".join(sent.messages[: sent.length]), b",".join(sent.tools))
        return Response(body, media_type="application/json")

    async def compare(self, request: Request) -> Response:
        """Shows two runs side by side, or the runs to choose the second from."""
        view, name = await self._view(request, indexed=True), request.query_params.get("with")
        if not name:
            runs = [run async for run in self._archive.summaries(cluster=False, but=view.stored.id)]
            return self._page("choose.jinja", view=view, runs=runs)
        one, other = await view.stored.index(), await (await self._runs.get(name)).index()
        found = await compare(self._archive.snapshots(), one, other, view.address.shown)
        return self._page("compare.jinja", view=view, sides=(one, other), found=found)

    async def report(self, request: Request) -> Response:
        """Shows a batch's report. That page has no script, and its style is inline."""
        from runtime.app.report.page import page
        from runtime.app.report.summary import report

        folder = os.path.expanduser(request.query_params.get("folder", "").strip())
        html = await anyio.to_thread.run_sync(lambda: page(report(folder), back=f"{self._base}/"))
        return HTMLResponse(html, headers={"Content-Security-Policy": f"{LOCKED_DOWN}; style-src 'unsafe-inline'"})

    async def static(self, request: Request) -> Response:
        """Returns a style sheet or the script."""
        if request.path_params["name"] not in STATIC:
            raise HTTPException(404)
        package, name, kind = STATIC[request.path_params["name"]]
        return Response((files(package) / name).read_bytes(), media_type=kind)

    async def input(self, request: Request) -> Response:
        """Gives the run an input, and answers once that is on disk."""
        given: inputs.AnyInput = await _body(request, inputs.AnyInput)
        await inputs.deliver(self._archive, await self._stored(request), given)
        return JSONResponse({})

    async def fork(self, request: Request) -> Response:
        """Forks the run, and leads to the fork."""
        made = await travel.fork_run(self._archive, await self._stored(request), await _body(request, travel.ForkForm))
        return JSONResponse({"go": f"{self._base}/runs/{made}"})

    async def preview(self, request: Request) -> Response:
        """Returns the dialog that shows what a rewind would do."""
        form: travel.RewindForm = await _body(request, travel.RewindForm)
        view, preview, problem = await self._view(request, indexed=True), None, ""
        try:
            preview = await travel.preview_rewind(self._archive, view.stored, form)
        except InputError as error:
            problem = str(error)
        return JSONResponse({"dialog": self._part("rewind", view, form, preview, problem)})

    async def rewind(self, request: Request) -> Response:
        """Rewinds as the preview showed."""
        stored = await self._stored(request)
        plan = await travel.apply_rewind(self._archive, stored, await _body(request, travel.RewindForm))
        done = "The rewind is undone" if plan.moment.undoes else f"Rewound to step {plan.moment.step}"
        said = f"{done}: {count(len(plan.paths), 'file')} changed."
        return JSONResponse({"go": f"{self._base}/runs/{stored.id}", "said": said})

    async def problem(self, request: Request, error: Exception) -> Response:
        """Answers with an error's message: as a page, or as text for the script to show."""
        if isinstance(error, HTTPException):
            code, text = error.status_code, "There is no such page."
        else:
            code, text = next((code for kind, code in STATUS_CODES if isinstance(error, kind)), 400), str(error)
        if request.method != "GET":
            return PlainTextResponse(visible(text), code)
        return self._page("problem.jinja", code, text=text)

    async def _stored(self, request: Request) -> StoredRun:
        return await self._runs.get(request.path_params["run"])

    async def _view(self, request: Request, indexed: bool = False) -> RunView:
        stored, address = await self._stored(request), _address(request)
        live = await self._archive.store.has_writer(stored.id)  # first, or a run that has just ended looks crashed
        try:
            if indexed:
                await stored.index()
            transcript, index = await stored.transcript(address.step, address.shown)
        except InputError:
            self._runs.forget(stored.id)
            raise
        require_step(transcript, address.step)
        return RunView(stored, address, transcript, index, live)

    async def _pane(self, view: RunView) -> object:
        if not (pane := view.address.pane):
            return None
        index, store = await view.stored.index(), self._archive.snapshots()
        if pane == "request":
            return _sent(index, view.step)
        if pane == "diff":
            return await step_diff(store, index, view.step)
        return await tree_at(store, index, view.step, view.address.path, view.address.blame)

    def _page(self, name: str, code: int = 200, **values: object) -> Response:
        return HTMLResponse(self._templates.get_template(name).render(values), code)

    def _part(self, name: str, *arguments: object) -> str:
        return str(getattr(self._templates.get_template("parts.jinja").module, name)(*arguments))


def application(archive: Archive, access: Access, stopping: Callable[[], bool]) -> ASGIApp:
    """Returns the site, behind its guard. Streams end once `stopping` holds."""
    site = Site(archive, access.base, stopping)
    pages: dict[str, Callable[[Request], Awaitable[Response]]] = {
        "/": site.run_list, "/events": site.run_list_events, "/report": site.report, "/static/{name}": site.static,
        "/runs/{run}": site.run, "/runs/{run}/events": site.run_events, "/runs/{run}/compare": site.compare,
        "/runs/{run}/request.json": site.request_json, "/runs/{run}/parent": site.parent,
    }  # fmt: skip
    posts = {"input": site.input, "fork": site.fork, "preview": site.preview, "rewind": site.rewind}
    routes = [Route(path, handler) for path, handler in pages.items()]
    routes += [Route(f"/runs/{{run}}/{name}", handler, methods=["POST"]) for name, handler in posts.items()]
    handlers = dict.fromkeys((Failure, HTTPException, ClientDisconnect), site.problem)
    return Guard(Starlette(routes=[Mount(access.base, routes=routes)], exception_handlers=handlers), access)


def _address(request: Request) -> Address:
    try:
        return msgspec.convert(dict(request.query_params), Address, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"This address cannot be read: {error}.") from None


async def _body(request: Request, kind: Any) -> Any:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise InputError(TOO_LARGE)
    try:
        return msgspec.json.decode(body, type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"The request cannot be read: {error}.") from None


def _sent(index: LogIndex, step: int) -> SentRequest:
    if not (sent := index.sent(index.steps[step - 1].seq) if step else None):
        raise NotFound("No request has been made by then.")
    return sent


def _ago(when: float) -> str:
    minutes = (time.time() - when) // 60
    if not 0 <= minutes < 24 * 60:
        return local_date(when)
    if minutes < 60:
        return f"{minutes:.0f} min ago" if minutes else "just now"
    return f"{minutes // 60:.0f} h ago"
