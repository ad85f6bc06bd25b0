"""OpenAI's Responses, with nothing stored: reasoning must come back encrypted."""

from tests.provider import chat, rules
from tests.provider.script import require

PARAMETERS = """model input instructions tools tool_choice parallel_tool_calls stream stream_options temperature top_p
max_output_tokens reasoning include store text metadata service_tier prompt_cache_key user truncation"""
KEEP_ALIVE = b": ping\n\n"
OVERFLOW = chat.OVERFLOW
STREAM_ERROR = {
    "type": "response.failed",
    "response": {
        "id": "resp_0", "object": "response", "created_at": 1, "status": "failed", "output": [],
        "error": {"code": "server_error", "message": "The server is overloaded."},
    },
}  # fmt: skip
error = chat.error


def check(body):
    rules.fields(body, PARAMETERS, "request")
    rules.tools([(tool["name"], tool["parameters"]) for tool in body.get("tools", ())])
    items, unanswered, seen = body["input"], set(), set()
    require(items, "input must not be empty")
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if "id" in item:
            rules.name(item["id"], 64, "item id")
        match item.get("type", "message"):
            case "message":
                _check_content(item["content"], item["role"])
            case "function_call":
                rules.name(item["call_id"], 64, "call_id")
                rules.name(item["name"], 64, "function name")
                rules.arguments(item["arguments"])
                require(item["call_id"] not in seen, f"call_id {item['call_id']} is repeated")
                seen.add(item["call_id"])
                unanswered.add(item["call_id"])
            case "function_call_output":
                require(item["call_id"] in unanswered, f"No tool call found for the output of {item['call_id']}")
                unanswered.remove(item["call_id"])
                _check_content(item["output"], "user")
            case "reasoning":
                require("encrypted_content" in item, f"Item with id '{item['id']}' not found.")
                sealed = item["encrypted_content"] == rules.seal(body["model"], item["id"])
                require(sealed, f"The encrypted content for item {item['id']} could not be verified.")
                led = following.get("type") == "function_call" or following.get("role") == "assistant"
                require(led, f"Item '{item['id']}' of type 'reasoning' was provided without its following item.")
            case kind:
                require(False, f"unknown item type {kind}")
    require(not unanswered, f"No tool output found for function calls {unanswered}")


def _check_content(content, role):
    kind = "output_text" if role == "assistant" else "input_text"
    for part in [{"type": kind, "text": content}] if isinstance(content, str) else content:
        require("cache_control" not in part, "Unknown parameter: cache_control")
        if part["type"] == "input_image":
            rules.image_url(part["image_url"])
        else:
            require(part["type"] == kind, f"a {role} message cannot hold {part['type']}")
            rules.text(part["text"], f"the content of a {role} message")


def events(answer, body, number):
    """The stream's content, and its closing events."""
    items = []
    if answer.thinking:
        item = {"type": "reasoning", "id": f"rs_Fk{number}", "summary": []}
        done = {
            "summary": [{"type": "summary_text", "text": answer.thinking}],
            "encrypted_content": rules.seal(body["model"], item["id"]),
        }
        items.append((item | {"encrypted_content": "partial"}, "reasoning_summary_text", answer.thinking, done))
    if answer.text:
        item = {"type": "message", "id": f"msg_Fk{number}", "role": "assistant", "content": []}
        done = {"content": [{"type": "output_text", "text": answer.text, "annotations": []}], "status": "completed"}
        items.append((item, "output_text", answer.text, done))
    for index, call in enumerate(answer.calls):
        call_id = f"call_Fk{number}x{index}" if call.id is None else call.id
        item = {"type": "function_call", "id": f"fc_Fk{number}x{index}", "call_id": call_id, "name": call.name}
        done = {"arguments": call.json, "status": "completed"}
        items.append((item | {"arguments": ""}, "function_call_arguments", call.json, done))

    response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": body["model"], "output": []}
    content = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
    for index, (item, kind, text, done) in enumerate(items):
        where = {"item_id": item["id"], "output_index": index, "content_index": 0, "summary_index": 0}
        content.append({"type": "response.output_item.added", "output_index": index, "item": item})
        content += [{"type": f"response.{kind}.delta", **where, "delta": piece} for piece in answer.pieces(text)]
        content.append({"type": "response.output_item.done", "output_index": index, "item": item | done})
    response |= {"output": [item | done for item, _, _, done in items], "status": "completed"}
    if answer.finish not in ("", "stop"):
        reason = "max_output_tokens" if answer.finish == "length" else answer.finish
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if usage := answer.usage:
        prompt = usage["input"] + usage["cache_read"] + usage["cache_write"]
        response["usage"] = {
            "input_tokens": prompt,
            "output_tokens": usage["output"],
            "total_tokens": prompt + usage["output"],
            "input_tokens_details": {"cached_tokens": usage["cache_read"], "cache_write_tokens": usage["cache_write"]},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
    return content, [{"type": f"response.{response['status']}", "response": response}]
