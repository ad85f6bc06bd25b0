"""Tries a model with one small request, and reports how it is reached and what it costs."""

import time

import msgspec
from msgspec.structs import replace

from runtime.adapters.models import prices
from runtime.adapters.models.route import Route, route
from runtime.adapters.models.router import Router
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import masked_settings
from runtime.core.replies import dialect
from runtime.core.state import State
from runtime.core.text import clip
from runtime.core.wire import render_tool
from runtime.engine.ports import Blobs, ModelError
from runtime.schemas import events as ev
from runtime.schemas.actions import ToolSpec
from runtime.schemas.config import Config, Setup
from runtime.schemas.messages import Completion, Request, Usage

APIS = {"direct": "Chat Completions", "messages": "Anthropic Messages", "responses": "OpenAI Responses"}
PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOL = ToolSpec("bash", "Runs a shell command.", PARAMETERS, "execute")
ASK = {
    "tools": "Call the bash tool with the command: echo ok",
    "text": "Reply with exactly this block:\n```bash\necho ok\n```",
}
NO_CALL = {
    "tools": "A model or a server without tool calling needs: runtime config set model.dialect text",
    "text": "This model may be too small to follow the text dialect.",
}


class Report(msgspec.Struct, frozen=True):
    """What a check found. Prices are in USD per million tokens, and what is None is unknown."""

    model: str
    route: str
    url: str
    key: str
    """The name of the key that was sent."""
    context_window: int | None
    input_price: float | None
    output_price: float | None
    estimated: bool
    seconds: float | None = None
    usage: Usage | None = None
    cost: float | None = None
    problem: str = ""
    """It is empty if the model made the call."""


async def check(config: Config, blobs: Blobs) -> Report:
    """Asks the model for one tool call, which is not run."""
    secrets, name = Secrets(config), config.model.model_name
    resolved = route(config, name, secrets)
    report = _unasked(name, resolved)
    setup, router = Setup(config, (TOOL,)), Router(secrets, blobs)
    router.configure(config)
    try:
        if resolved.model_class == "litellm":  # its import is no latency of the model's
            from runtime.adapters.models.litellm import sidecar

            await sidecar.ready()
        done, seconds = await _timed(router, setup)
    except ModelError as error:
        return replace(report, problem=str(error))
    finally:
        await router.close()
    window, problem = done.window or report.context_window, secrets.mask_text(_problem(done, setup))
    return replace(report, context_window=window, seconds=seconds, usage=done.usage, cost=done.cost, problem=problem)


def _unasked(name: str, resolved: Route) -> Report:
    info, url = prices.info(resolved), resolved.base_url or resolved.hosted_url or resolved.server
    return Report(
        name, APIS.get(resolved.model_class, resolved.model_class), masked_settings(url).partition("?")[0],
        resolved.key_names[0] if resolved.keys else "", info.context_window, info.input_price, info.output_price,
        info.estimated,
    )  # fmt: skip


async def _timed(router: Router, setup: Setup) -> tuple[Completion, float]:
    """Returns the reply and its seconds. A refusal that reveals a quirk is answered as a run would."""
    model = setup.config.model
    message = msgspec.json.encode({"role": "user", "content": ASK[model.dialect]})
    request = Request(model.model_name, (message,), (render_tool(TOOL),) if model.dialect == "tools" else (), "")
    while True:
        began = time.monotonic()
        try:
            done = await router.complete(request, State(run="", setup=setup), lambda _: None)
        except ModelError as error:
            if not error.quirk or error.quirk in request.quirks:
                raise
            request = replace(request, quirks=(*request.quirks, error.quirk))
        else:
            return done, round(time.monotonic() - began, 3)


def _problem(done: Completion, setup: Setup) -> str:
    try:
        if dialect.parse(ev.ModelResponded(0, done.reply), setup, set()):
            return ""
        why = f"It said: {clip(done.reply.text, 200)}"
    except dialect.FormatError as error:
        why = f"A run would tell it: {error}"
    return f"The model answered, but made no call that could run. {why}\n{NO_CALL[setup.config.model.dialect]}"
