"""Chat Completions by POST and server-sent events, with no library between."""

import json
from typing import Self

import httpx2
import msgspec

from runtime.adapters.models.route import Route
from runtime.adapters.models.stream import Assembler
from runtime.engine.ports import Emit, ModelError
from runtime.schemas.messages import Completion, Request


class Direct:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._client = httpx2.AsyncClient(timeout=route.config.silence_timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def complete(self, request: Request, emit: Emit) -> Completion:
        route, assembler = self._route, Assembler(emit)
        body = {
            **route.config.model_kwargs, "model": route.name, "stream": True, "stream_options": {"include_usage": True},
            "messages": list(map(msgspec.Raw, request.messages)),
        } | ({"tools": list(map(msgspec.Raw, request.tools))} if request.tools else {})  # fmt: skip
        headers = {"content-type": "application/json"} | (
            {"authorization": f"Bearer {route.keys[0]}"} if route.keys else {}
        )
        url = f"{route.base_url.rstrip('/')}/chat/completions"
        try:
            async with self._client.stream("POST", url, content=msgspec.json.encode(body), headers=headers) as response:
                if response.status_code != 200:
                    raise ModelError("fatal", f"{response.status_code}: {(await response.aread()).decode()}")
                async for line in response.aiter_lines():
                    if line.startswith("data: {"):
                        assembler.add(json.loads(line[5:]))
        except httpx2.HTTPError as error:
            raise ModelError("transient", f"Cannot reach {url}: {error}") from error
        return assembler.finish()
