"""The refund desk as a service: `uvicorn service:app`. With DATABASE_URL set, replicas share its runs."""

import os
from contextlib import asynccontextmanager

from desk import agent
from msgspec import json
from shop import SqliteShop
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from runtime import InputError, StaleAnswer, updates


@asynccontextmanager
async def lifespan(app):
    async with agent.host(deps=SqliteShop(), limit=50, database=os.environ.get("DATABASE_URL", "")) as host:
        yield {"host": host}


async def submit(request):
    await request.state.host.submit((await request.json())["complaint"], id=request.path_params["id"])
    return Response(status_code=202)


async def events(request):
    news = request.state.host.updates(request.path_params["id"], after=int(request.headers.get("last-event-id", 0)))
    shown = (each async for each in news if isinstance(each, updates.Question | updates.Stop))
    frames = (f"id: {u.seq}\nevent: {type(u).__name__}\ndata: {json.encode(u).decode()}\n\n" async for u in shown)
    return StreamingResponse(frames, media_type="text/event-stream")


async def questions(request):
    return Response(json.encode(await request.state.host.questions()), media_type="application/json")


async def answer(request):  # a real service takes `by` from its login
    given = await request.json()
    await request.state.host.answer(given["run"], given["seq"], allow=given["allow"], by=given["by"])
    return Response(status_code=202)


routes = [Route("/runs/{id}", submit, methods=["PUT"]), Route("/runs/{id}/events", events)]
routes += [Route("/questions", questions), Route("/answers", answer, methods=["POST"])]
errors = {StaleAnswer: lambda _, why: Response(str(why), 409), InputError: lambda _, why: Response(str(why), 400)}
app = Starlette(routes=routes, lifespan=lifespan, exception_handlers=errors)
