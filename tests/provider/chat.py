"""OpenAI's Chat Completions."""

from itertools import pairwise

from tests.provider import rules
from tests.provider.script import require

PARAMETERS = """model messages tools tool_choice parallel_tool_calls stream stream_options temperature top_p stop seed n
max_tokens max_completion_tokens reasoning_effort response_format user metadata store service_tier prompt_cache_key
frequency_penalty presence_penalty verbosity"""
KEEP_ALIVE = b': ping\n\ndata: {"choices":[{"index":0,"delta":{"content":""}}]}\n\n'
OVERFLOW = "Your input exceeds the context window of this model.", "context_length_exceeded"
STREAM_ERROR = {"error": {"message": "The server is overloaded.", "type": "server_error"}}


def check(body):
    rules.fields(body, PARAMETERS, "request")
    require(body.get("tools") != [], "tools must not be empty")
    rules.tools([(tool["function"]["name"], tool["function"]["parameters"]) for tool in body.get("tools", ())])
    messages, unanswered, seen, markers = body["messages"], [], set(), 0
    require(messages and messages[-1]["role"] in ("user", "tool"), "the last message must be a user's or a tool's")
    for message in messages:
        role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
        require(role in ("system", "developer", "user", "assistant", "tool"), f"unknown role {role}")
        rules.fields(message, "role content name tool_calls tool_call_id reasoning_content refusal", role)
        if role == "tool":
            require(message["tool_call_id"] in unanswered, "a tool message must answer a call just before it")
            unanswered.remove(message["tool_call_id"])
        else:
            require(not unanswered, f"tool calls {unanswered} were not answered")
        if content or not calls:
            for part in content if isinstance(content, list) and content else [{"type": "text", "text": content}]:
                markers += "cache_control" in part
                if part["type"] == "image_url":
                    require(role == "user", "only a user's message can hold an image")
                    rules.image_url(part["image_url"]["url"])
                else:
                    rules.text(part["text"], f"the content of a {role} message")
        require(calls is None or 0 < len(calls) <= 128, "tool_calls must hold 1 to 128 calls")
        for call in calls or ():
            rules.name(call["id"], 40, "call id")
            rules.name(call["function"]["name"], 64, "function name")
            rules.arguments(call["function"]["arguments"])
            require(call["id"] not in seen, f"call id {call['id']} is repeated")
            seen.add(call["id"])
            unanswered.append(call["id"])
    require(not unanswered, f"tool calls {unanswered} were not answered")
    require(markers <= (4 if "claude" in body["model"] else 0), "too many cache_control markers for this model")


def takes_turns(body):
    """Calls and their results aside, the user and the model alternate; and no user speaks straight after a result."""
    roles = [message["role"] for message in body["messages"]]
    spoken = [m["role"] for m in body["messages"] if m["role"] in ("user", "assistant") and "tool_calls" not in m]
    in_turn = all(role == ("assistant" if at % 2 else "user") for at, role in enumerate(spoken))
    return in_turn and ("tool", "user") not in pairwise(roles)


def events(answer, body, number):
    """The stream's content, and its closing events."""

    def chunk(delta, finish=None):
        return _envelope(body, number, ".chunk", [{"index": 0, "delta": delta, "finish_reason": finish}])

    content = [chunk({"role": "assistant", "content": ""})]
    content += [chunk({"reasoning_content": piece}) for piece in answer.pieces(answer.thinking)]
    content += [chunk({"content": piece}) for piece in answer.pieces(answer.text)]
    for index, call in enumerate(answer.calls):
        content.append(chunk({"tool_calls": [{"index": index, **_call(call, number, index, "")}]}))
        pieces = answer.pieces(call.json)
        content += [chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}) for piece in pieces]
    closing = [chunk({}, _finish(answer))]
    if answer.usage and body.get("stream_options", {}).get("include_usage"):
        closing.append(_envelope(body, number, ".chunk", []) | {"usage": _usage(answer.usage)})
    return content, [*closing, "[DONE]"]


def whole(answer, body, number):
    message = {"role": "assistant", "content": answer.text or None}
    if answer.calls:
        message["tool_calls"] = [_call(call, number, index, call.json) for index, call in enumerate(answer.calls)]
    choice = {"index": 0, "message": message, "finish_reason": _finish(answer)}
    return _envelope(body, number, "", [choice]) | ({"usage": _usage(answer.usage)} if answer.usage else {})


def error(refusal):
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    return {"error": {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}}


def _envelope(body, number, suffix, choices):
    kind = f"chat.completion{suffix}"
    return {"id": f"chatcmpl-{number}", "object": kind, "created": 1, "model": body["model"], "choices": choices}


def _call(call, number, index, arguments):
    call_id = f"call_Fk{number}x{index}" if call.id is None else call.id
    return {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}, **call.extra}


def _finish(answer):
    return answer.finish or ("tool_calls" if answer.calls else "stop")


def _usage(usage):
    prompt = usage["input"] + usage["cache_read"] + usage["cache_write"]
    return {
        "prompt_tokens": prompt,
        "completion_tokens": usage["output"],
        "total_tokens": prompt + usage["output"],
        "prompt_tokens_details": {"cached_tokens": usage["cache_read"], "cache_write_tokens": usage["cache_write"]},
    }
