"""What "always" keeps, and what a kept grant covers.

A grant is a command as it was typed, a family such as `pytest *`, or `exactly: LINE`. It never covers a command that
is more dangerous than the one that was approved.
"""

import hashlib
import posixpath
import shlex
from collections.abc import Iterator, Sequence

from runtime.core.policies.paths import is_secret, shown
from runtime.core.policies.rules import allows
from runtime.core.policies.shell.exposure import reached
from runtime.core.policies.shell.families import FAMILY, member
from runtime.core.policies.shell.probes import PathProbe, objections
from runtime.core.policies.shell.readers import Analysis
from runtime.core.policies.verdicts import Case

LONGEST_CHARS = 160
MOVES = "cd", "pushd", "popd"
"""Later commands would run elsewhere, where the user did not see them."""


def exact(line: str) -> str:
    """Returns the grant for this line and no other. A long line is named by its start and its hash."""
    if len(line) <= LONGEST_CHARS and line.isprintable():
        return f"exactly: {line}"
    digest = hashlib.sha256(line.encode(errors="surrogatepass")).hexdigest()[:32]
    return f"exactly #{digest}: {' '.join(line[:60].split())}…"


def for_line(line: str, parts: Sequence[Analysis], case: Case) -> str:
    """Returns the grant for a whole line.

    It names where links lead the line, and a secret that it would stage, so it covers no other.
    """
    places = dict.fromkeys(place for part in parts for place in _detours(part, case))
    if staged := reached((probe for part in parts for probe in part.scope or ()), case):
        places[staged.reason] = None
    return exact(f"{line} → {', '.join(places)}" if places else line)


def obstacle(analysis: Analysis, case: Case) -> str:
    """Returns why no grant for a command's words can cover it here, or "" if one can."""
    if case.setup.policy_version < 2:
        return ""
    if analysis.scope is None:
        return "where it runs is not known"
    if problem := objections(analysis.scope, case.facts, case.setup):
        return problem
    return next((f"a link leads it to {place}" for place in _detours(analysis, case)), "")


def offer(analysis: Analysis, widen: bool) -> tuple[str, ...]:
    """Returns the grant for one command of a line, if one can be safe. With `widen`, it may be a family's."""
    words = analysis.command.words
    if widen and (found := member(words)):
        return (found.grant,)
    grant = shlex.join(word.text for word in words)
    literal = "*" not in grant and len(grant) <= LONGEST_CHARS and grant.isprintable()
    return (grant,) if literal and covers(grant, analysis) else ()


def covers(grant: str, analysis: Analysis) -> bool:
    """Whether a kept grant covers a command's words."""
    command = analysis.command
    if grant.endswith(" *") and FAMILY.fullmatch(grant.removesuffix(" *")):
        return (found := member(command.words)) is not None and found.grant == grant
    texts = [word.text for word in command.words]
    if grant.startswith("exactly") or texts[0] in MOVES or not allows(grant, texts):
        return False
    # `python` or `rm -r build` is another thing with other input, or in another folder.
    fed = command.before in ("|", "|&") or command.has_input
    return "*" in grant or (analysis.at_root and not fed and not any(word.glob for word in command.words))


def _detours(analysis: Analysis, case: Case) -> Iterator[str]:
    """Yields each place outside the workspace, and each likely secret, to which a link leads a command."""
    workspace = case.setup.workspace
    for probe in analysis.scope or ():
        if isinstance(probe, PathProbe):
            for real in case.facts.paths.get(probe.key, ()):
                place, named = shown(real, workspace), shown(posixpath.join(workspace, probe.key), workspace)
                if place != named and (place.startswith("/") or is_secret(place)):
                    yield place
