"""Every other provider, through litellm, with its retries and guesses kept out."""

import logging
import os
from typing import Any

import msgspec

from runtime.adapters.models import body, effort, failures
from runtime.adapters.models.litellm import sidecar
from runtime.adapters.models.route import Route, is_keyless, lacks_key
from runtime.adapters.models.transport import DROPPED, Feed, Transport
from runtime.adapters.network.clients import Disconnected
from runtime.adapters.secrets.settings import masked_settings
from runtime.engine.ports import Emit, ModelError
from runtime.schemas.messages import Completion, Request

PROTOCOLS = "openai", "anthropic", "gemini"
"""The routes that a base URL may be given to. Others find credentials of their own, and would send those along."""
NO_KEY = "none"
"""Given no key at all, litellm would take the provider's from the environment."""

log = logging.getLogger(__name__)


class LiteLLM(Transport):
    """The transport that hands requests to litellm, in the sidecar process."""

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self.place = masked_settings(route.base_url).partition("?")[0] or route.provider or "litellm"
        self._may_drop = list(route.config.model_kwargs) if route.config.model_kwargs.get("drop_params") else []

    async def complete(self, request: Request, emit: Emit) -> Completion:
        """Waits for litellm's import, which is no silence of the model's, and makes one attempt."""
        if not lacks_key(self.route):
            await sidecar.ready()
        return await super().complete(request, emit)

    async def send(self, request: Request, parameters: dict[str, Any], key: str | None, feed: Feed) -> None:
        """Calls litellm, and feeds each chunk of the answer."""
        arguments = self._arguments(parameters, key, "no_summaries" not in request.quirks)
        arguments |= body.conversation(body.marked(self.route, request), request.tools)
        call = {"arguments": msgspec.json.encode(arguments).decode(), "may_drop": self._may_drop}
        async with sidecar.call(call | {"environ": dict(os.environ)}) as answers:
            async for answer in answers:
                match answer:
                    case ["chunk", chunk]:
                        feed(chunk)
                    case ["dropped", names]:
                        self._may_drop = []
                        for name in names:
                            log.warning(DROPPED, self.route.name, name)
                    case ["refused", status, text, headers]:
                        raise failures.Refused(status, text, headers)
                    case ["disconnected", stage, why]:
                        raise Disconnected(stage, why)
                    case ["unroutable"]:
                        advice = failures.name_advice(self.route)
                        raise ModelError("fatal", f"No provider is known for {self.route.name}.\n{advice}")
                    case ["failed", why]:
                        raise ModelError("fatal", f"litellm cannot make the request for {self.route.name}: {why}")

    def _arguments(self, parameters: dict[str, Any], key: str | None, summaries: bool) -> dict[str, Any]:
        route, level = self.route, parameters.get("reasoning_effort")
        defaults: dict[str, Any] = {"stream_options": {"include_usage": True}}
        if summaries and level != "none" and not route.row.get("estimated"):  # litellm refuses it if it lacks the model
            gemini = "gemini" in route.name and route.row.get("supports_reasoning") and "lite" not in route.name
            defaults["thinking"] = {"type": "enabled"} if gemini and not level else effort.default_thinking(route.row)
        if level and not route.row:  # litellm would refuse it for a model that it does not know
            defaults["allowed_openai_params"] = ["reasoning_effort"]
        only_responds = route.provider == "openai" and route.row.get("mode") == "responses"
        if only_responds or route.name.startswith("openai/responses/"):
            defaults |= {"store": False, "include": ["reasoning.encrypted_content"]}
        arguments = defaults | parameters | {"max_retries": 0, "num_retries": 0}
        if route.base_url:
            protocol, slash, _ = route.name.partition("/")
            if not slash or protocol not in PROTOCOLS:
                protocol, arguments["model"] = "openai", f"openai/{route.name}"
                arguments["thinking"] = parameters.get("thinking")
            url = route.base_url.rstrip("/")
            arguments["api_base"] = url.removesuffix("/v1") if protocol == "anthropic" else url
        if key or route.base_url or is_keyless(route):
            arguments["api_key"] = key or NO_KEY
        return {name: value for name, value in arguments.items() if value is not None}
