"""The parts of a trajectory file that are read, in every shape that mini-swe-agent has written them."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from runtime.schemas.config import Amount, Count

FORMAT = "mini-swe-agent-1.1"
FORMATS = FORMAT, "mini-swe-agent-1"
MARKER = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"

Time = Annotated[float, Meta(ge=0, le=1e11)]
Tokens = Annotated[int, Meta(ge=0, le=10**12)] | None


class ImageUrl(Struct):
    """An image's URL."""

    url: str = ""


class ContentPart(Struct):
    """A text or an image in a message's content."""

    text: str | None = None
    image_url: ImageUrl | str | None = None


Content = str | list[ContentPart | str] | None


class Function(Struct):
    """The name and the arguments of a tool call."""

    name: str | None = None
    arguments: Any = ""


class ToolCall(Struct):
    """A tool call of the Chat Completions API."""

    id: str | None = None
    function: Function = field(default_factory=Function)
    provider_specific_fields: dict[str, Any] | None = None


class Cached(Struct):
    """The cached share of a request's tokens."""

    cached_tokens: Tokens = None


class Counts(Struct):
    """Token counts, under the names of both the Chat Completions and the Responses API."""

    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None
    prompt_tokens_details: Cached | None = None
    cache_creation_input_tokens: Tokens = None
    input_tokens: Tokens = None
    output_tokens: Tokens = None
    input_tokens_details: Cached | None = None


class ResponseItem(Struct):
    """One piece of a reply of the Responses API."""

    type: str = ""
    id: str | None = None
    content: Content = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = ""
    summary: list[dict[str, Any]] | None = None
    encrypted_content: str | None = None


class ResponseChoice(Struct):
    """One choice in a Chat Completions response."""

    message: "RawMessage | None" = None
    finish_reason: str | None = None


class ParsedCommand(Struct):
    """A command that mini-swe-agent parsed from a reply."""

    command: Any = ""


class Extra(Struct):
    """What mini-swe-agent records beside a message."""

    actions: list[ParsedCommand] | None = None
    response: "RawMessage | str | None" = None
    cost: Amount | None = None
    timestamp: Time | None = None
    raw_output: str | None = None
    returncode: Annotated[int, Meta(ge=-(2**32), le=2**32)] | None = None
    exception_info: str | None = None
    exception_type: str | None = None
    interrupt_type: str | None = None
    model_response: str | None = None
    exit_status: str | None = None
    submission: str | None = None


class RawMessage(Struct):
    """A chat message, an item of the Responses API, or a provider's whole response."""

    role: str | None = None
    type: str | None = None
    content: Content = None
    timestamp: Time | None = None
    extra: Extra | None = None

    tool_calls: list[ToolCall] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    thinking_blocks: list[dict[str, Any]] | None = None
    reasoning_details: list[Any] | None = None

    choices: list[ResponseChoice] | None = None
    output: str | list[ResponseItem] | None = None
    usage: Counts | None = None
    status: str | None = None
    incomplete_details: dict[str, Any] | None = None


class AgentSettings(Struct):
    """The saved `agent` section."""

    instance_template: str = ""
    step_limit: Count = 0
    cost_limit: Amount = 0.0
    wall_time_limit_seconds: Amount = 0.0
    max_consecutive_format_errors: Count = 0
    action_regex: str = ""
    """The older format has it here."""


class ModelSettings(Struct):
    """The saved `model` section."""

    model_name: str | None = None
    action_regex: str = ""
    observation_template: str = ""
    format_error_template: str = ""


class EnvironmentSettings(Struct):
    """The saved `environment` section."""

    cwd: str | None = None
    image: str | None = None
    timeout: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class SavedConfig(Struct):
    """The config that a trajectory was saved with."""

    agent: AgentSettings = field(default_factory=AgentSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    environment: EnvironmentSettings = field(default_factory=EnvironmentSettings)


class Stats(Struct):
    """A trajectory's total cost."""

    instance_cost: Amount | None = None


class Info(Struct):
    """A trajectory's metadata."""

    config: SavedConfig = field(default_factory=SavedConfig)
    model_stats: Stats = field(default_factory=Stats)
    exit_status: str | None = None
    submission: str | None = None
    exception_str: str | None = None


class TrajectoryFile(Struct):
    """A whole trajectory file."""

    messages: list[RawMessage]
    info: Info = field(default_factory=Info)
    trajectory_format: str = FORMAT


def text_of(content: Content) -> str:
    """Returns the text of a message's content."""
    parts = content if isinstance(content, list) else [content or ""]
    return "".join(part if isinstance(part, str) else part.text or "" for part in parts)


def links_of(content: Content) -> tuple[str, ...]:
    """Returns the URLs of the images in a message's content."""
    links = [part.image_url for part in content if isinstance(part, ContentPart)] if isinstance(content, list) else []
    return tuple(link if isinstance(link, str) else link.url for link in links if link)


class Origin(Struct, omit_defaults=True):
    """What a trajectory says that no event can hold. An import keeps it in its first event, to be exported again."""

    events: int = 0
    """How many events the import made."""
    unrecorded: list[int] = []
    """The actions that had no message."""
    typed: dict[int, str] = {}
    """For each command of the user's, the message that reported it."""
    info: dict[str, Any] = {}
    exit: dict[str, Any] | None = None
    rest: dict[str, Any] = {}
    """The other top-level keys, such as `instance_id`."""

    def keep(self, document: dict[str, Any]) -> None:
        """Copies the file's metadata and exit message. A submission is left out, since the events hold it."""
        self.info = {key: value for key, value in document.get("info", {}).items() if key != "submission"}
        self.rest = {key: document[key] for key in document if key not in ("info", "messages", "trajectory_format")}
        for last in document["messages"][-1:]:
            if last.get("role") == "exit" and (last.get("extra") or {}).get("exit_status") != "Submitted":
                self.exit = last
