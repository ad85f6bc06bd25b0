"""Which restricted files a shell line may show. Unlike the table, this guesses where it cannot be sure."""

import posixpath
from collections.abc import Iterable, Iterator

from runtime.core.policies.reading import KINDS, Restriction, restriction
from runtime.core.policies.shell.lexer import SimpleCommand
from runtime.core.policies.shell.probes import PathProbe, Probe, ScanProbe
from runtime.core.policies.shell.readers import MOST_FOLDERS, reads_of
from runtime.core.policies.shell.unwrap import Words, program
from runtime.core.policies.verdicts import Case


def named_files(commands: Iterable[Words]) -> list[str]:
    """Returns the paths that the commands name to programs that show files, from any folder that a `cd` enters."""
    commands = list(dict.fromkeys(commands))
    entered = [words[-1].text for words in commands if program(words[0]) in ("cd", "pushd") and words[1:]]
    folders = {"", *entered[:MOST_FOLDERS]}
    for _ in entered[1:3]:  # one `cd` may follow another, and the commands come in no order
        folders |= {posixpath.join(folder, step) for folder in folders for step in entered[:3]}
    named = dict.fromkeys(
        probe.key
        for first, *rest in commands
        for probe in reads_of(SimpleCommand((first._replace(text=program(first)), *rest)))
        if isinstance(probe, PathProbe) and probe.use == "contents"
    )
    return [posixpath.join(folder, path) for folder in sorted(folders) for path in named]


def reached(probes: Iterable[Probe], case: Case) -> Restriction | None:
    """Returns the strictest restriction on the files that the probes found, through any link, pattern or tree."""
    return min(_restrictions(probes, case), key=lambda found: KINDS.index(found.kind), default=None)


def _restrictions(probes: Iterable[Probe], case: Case) -> Iterator[Restriction]:
    for probe in probes:
        found = case.facts.paths.get(probe.key, ())
        if isinstance(probe, ScanProbe):
            if len(found) == 2 and found[1] in KINDS:
                yield Restriction(*found)
        elif probe.use == "contents":
            yield from filter(None, [restriction([probe.key, *found], case.setup.workspace, case.policy)])
