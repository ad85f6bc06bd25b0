"""Whether a sed, awk or jq program only prints. Each language can also write files, read others or run commands."""

import re


def _delimited(mark: str) -> str:
    """A regular expression and its closing mark. Seds differ on a mark in brackets, so none is accepted there."""
    inside = rf"(?:\[:[a-z]+:\]|[^\]\[\n\\{mark}]|\\[^\]\[\n{mark}])"
    return rf"(?:[^\\\[\n{mark}]|\\[^\n]|\[(?:\^|(?!\^))(?:\]|{inside}){inside}*\])*[{mark}]"


ADDRESS = rf"(?:\d+(?:~\d+)?|\$|/{_delimited('/')}I?)"
SUBSTITUTION = "|".join(rf"s[{m}]{_delimited(m)}(?:[^\\\n{m}]|\\[^\n])*[{m}][gpiI\d]*" for m in "/|#@")
SED_COMMAND = re.compile(
    rf"[ \t\n;]*(?:{ADDRESS}(?: *, *(?:{ADDRESS}|[+~]\d+))? *)?(?:! *)?"
    rf"(?:\{{|(?:[pPdDnNgGhHxlqQ=}}]|{SUBSTITUTION}) *(?=[;\n}}]|\Z))",
    re.ASCII,
)
AWK_POWERS = re.compile(r"system|getline|extension|ARG[CV]|ENVIRON|SYMTAB|@|\\\r?\n")
JQ_POWERS = re.compile(r"(?<![.\w])(?:env|ENV|import|include|modulemeta|get_search_list)\b")


def sed_only_prints(script: str) -> bool:
    at, end = 0, len(script.rstrip(" \t\n;"))
    while at < end and (command := SED_COMMAND.match(script, at)):
        at = command.end()
    return at >= end


def awk_only_prints(script: str) -> bool:
    """Output is redirected only by a `>` or a `|` somewhere after a `print`."""
    printing = script.partition("print")[2].replace(">=", "").replace("||", "")
    return not (AWK_POWERS.search(script) or ">" in printing or "|" in printing)


def jq_only_prints(script: str) -> bool:
    return not JQ_POWERS.search(script)
