"""Templates and patterns for an import. A trajectory's own are untrusted, so only harmless ones are used."""

import json
import re

from runtime.core.text import split

MAX_TEMPLATE_CHARS = 20_000
MAX_TEMPLATE_NODES = 200
PLAIN_NODES = {
    "Output", "TemplateData", "If", "CondExpr", "Assign", "Name", "Const", "List", "Getattr", "Getitem", "Slice",
    "Compare", "Operand", "And", "Or", "Not", "Neg", "Sub", "Div", "Test", "Filter",
}  # fmt: skip
PLAIN_FILTERS = {"length", "int", "trim", "tojson"}
PLAIN_PATTERN = re.compile(r"[\w`<>/ -]{3,80}(\\s\*)?(\\n)?\(\.\*\?\)(\\n)?[\w`<>/ -]{3,80}")
"""An opening, the command, and a closing."""


def is_plain(template: str) -> bool:
    """Returns whether a template is harmless: no loop, no call, and nothing that makes a value grow repeatedly."""
    from jinja2 import Environment, TemplateError, nodes

    if not 0 < len(template) <= MAX_TEMPLATE_CHARS:
        return False
    try:
        parts = list(Environment().parse(template).find_all(nodes.Node))
    except (TemplateError, RecursionError, ValueError):
        return False

    def plain(node: nodes.Node) -> bool:
        if isinstance(node, nodes.Filter):
            # Quoting what is already quoted doubles it, so that is not allowed.
            quotes = node.name == "tojson" and node.find(nodes.Filter)
            return node.name in PLAIN_FILTERS and not (node.args or quotes)
        if isinstance(node, nodes.Assign):
            return isinstance(node.node, nodes.Sub | nodes.Const)
        if isinstance(node, nodes.Test):
            return node.name in ("defined", "none")
        return type(node).__name__ in PLAIN_NODES

    return len(parts) <= MAX_TEMPLATE_NODES and all(map(plain, parts))


def literal(text: str) -> str:
    """Returns a template that renders exactly this text."""
    if re.search(r"\{[{%#]|\r|[{\n]\Z", text):
        return "{{ " + json.dumps(text, ensure_ascii=False) + " }}"
    return text


def around(text: str, output: str) -> str:
    """Returns a template that renders exactly this text for this output."""
    pieces = split(text, output)
    return "".join(literal(p) if isinstance(p, str) else f"{{{{ output.output[{p[0]}:{p[1]}] }}}}" for p in pieces)


def find_task(text: str, template: str) -> tuple[str, str]:
    """Returns the task in a first message that `template` rendered, and a template that renders that message."""
    before, *rest = re.split(r"\{\{-? *task *-?\}\}", template.removesuffix("\n"), maxsplit=1)
    edges = re.split(r"[}%#]\}", before)[-1], re.split(r"\{[{%#]", "".join(rest))[0]
    # A tag beside either may have trimmed its white space.
    for lead, tail in edges, map(str.strip, edges):
        start, end = text.find(lead) + len(lead), text.rfind(tail)
        if rest and lead in text and end > start and text[start:end].strip():
            return text[start:end], literal(text[:start]) + "{{ task }}" + literal(text[end:])
    return text, "{{ task }}"
