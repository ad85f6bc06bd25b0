"""Anthropic's Messages, with thinking that is bound to its prefix."""

from tests.provider import rules
from tests.provider.script import require

PARAMETERS = """model messages system tools tool_choice stream max_tokens temperature top_p top_k stop_sequences
thinking metadata cache_control output_config service_tier"""
KEEP_ALIVE = b'event: ping\ndata: {"type":"ping"}\n\n'
OVERFLOW = "prompt is too long: 200001 tokens > 200000 maximum", None
STREAM_ERROR = {"type": "error", "error": {"type": "overloaded_error", "message": "The server is overloaded."}}
STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
ERRORS = {
    401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large",
    429: "rate_limit_error", 500: "api_error", 529: "overloaded_error",
}  # fmt: skip


def check(body):
    rules.fields(body, PARAMETERS, "request")
    require(isinstance(body.get("max_tokens"), int), "max_tokens is required")
    rules.tools([(tool["name"], tool["input_schema"]) for tool in body.get("tools", ())])
    require(markers(body) <= 4, "A maximum of 4 blocks with cache_control may be provided")
    for block in _blocks(body.get("system", [])):
        rules.text(block["text"], "system")
    messages, unanswered, seen = body["messages"], [], set()
    require(messages and messages[0]["role"] == "user", "the first message must be the user's")
    require(messages[-1]["role"] == "user", "This model does not support assistant message prefill")
    for at, message in enumerate(messages):
        rules.fields(message, "role content", f"messages.{at}")
        require(message["role"] in ("user", "assistant"), f"unexpected role {message['role']}")
        require(blocks := _blocks(message["content"]), f"messages.{at} must have content")
        answers = [block.get("tool_use_id", "") for block in blocks[: len(unanswered)]]
        require(sorted(answers) == sorted(unanswered), f"tool_use ids {unanswered} need a tool_result just after")
        require(not any("tool_use_id" in block for block in blocks[len(unanswered) :]), "unexpected tool_result")
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        require(len(seen | set(unanswered)) == len(seen) + len(unanswered), "tool_use ids must be unique")
        seen.update(unanswered)
        for block in blocks:
            _check_block(block, body, at)


def _check_block(block, body, at):
    match block["type"]:
        case "text":
            rules.fields(block, "type text cache_control citations", "text")
            rules.text(block["text"], "text content blocks")
        case "image":
            rules.image_data(block["source"]["media_type"], block["source"]["data"])
        case "tool_use":
            rules.fields(block, "type id name input cache_control", "tool_use")
            rules.name(block["id"], 128, "tool_use.id")
            rules.name(block["name"], 128, "tool_use.name")
            require(isinstance(block["input"], dict), "tool_use.input must be an object")
            require(body.get("tools"), "tool_use blocks need the tools parameter")
        case "tool_result":
            for inner in _blocks(block.get("content", [])):
                require("cache_control" not in inner, "cache_control may not be specified within tool_result.content")
                _check_block(inner, body, at)
        case "thinking":
            rules.fields(block, "type thinking signature", "thinking")
            own, _, prefix = block.get("signature", "").partition(".")
            require(own == rules.seal(body["model"], block["thinking"]), "Invalid `signature` in `thinking` block")
            require(prefix == _prefix(body, at), "This `thinking` block is bound to a different conversation")
        case kind:
            require(False, f"unknown block type {kind}")


def markers(value):
    if isinstance(value, dict):
        return ("cache_control" in value) + sum(markers(item) for key, item in value.items() if key != "input")
    return sum(map(markers, value)) if isinstance(value, list) else 0


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _prefix(body, count):
    """Cache markers are not compared, and neither is earlier thinking, which may be dropped from the oldest end."""

    def plain(content):
        return [
            {key: plain(value) if key == "content" else value for key, value in block.items() if key != "cache_control"}
            for block in _blocks(content)
            if block.get("type") != "thinking"
        ]

    return rules.seal(plain(body.get("system", [])), plain(body.get("tools", [])), plain(body["messages"][:count]))


def events(answer, body, number):
    """The stream's content, and its closing events."""
    blocks = []
    if answer.thinking:
        signature = f"{rules.seal(body['model'], answer.thinking)}.{_prefix(body, len(body['messages']))}"
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in answer.pieces(answer.thinking)]
        deltas.append({"type": "signature_delta", "signature": signature if answer.signed else ""})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if answer.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in answer.pieces(answer.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for index, call in enumerate(answer.calls):
        call_id = f"toolu_Fk{number}x{index}" if call.id is None else call.id
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in answer.pieces(call.json)]
        blocks.append(({"type": "tool_use", "id": call_id, "name": call.name, "input": {}}, deltas))

    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body["model"], "content": []}
    reason = STOP_REASONS.get(answer.finish, answer.finish) or ("tool_use" if answer.calls else "end_turn")
    last = {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": None}}
    if usage := answer.usage:
        message["usage"] = {
            "input_tokens": usage["input"],
            "output_tokens": 1,
            "cache_read_input_tokens": usage["cache_read"],
            "cache_creation_input_tokens": usage["cache_write"],
        }
        last["usage"] = {"output_tokens": usage["output"]}
    content = [{"type": "message_start", "message": message}]
    for index, (block, deltas) in enumerate(blocks):
        content.append({"type": "content_block_start", "index": index, "content_block": block})
        content += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        content.append({"type": "content_block_stop", "index": index})
    return content, [last, {"type": "message_stop"}]


def error(refusal):
    return {
        "type": "error",
        "error": {"type": ERRORS.get(refusal.status, "invalid_request_error"), "message": refusal.message},
    }
