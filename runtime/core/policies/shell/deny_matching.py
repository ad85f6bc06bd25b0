"""Whether a deny or ask rule covers a command. Such a rule is read broadly, as an allow rule never is."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal

from runtime.core.policies.rules import allows, glob_match, words_of
from runtime.core.policies.shell.lexer import Word
from runtime.core.policies.shell.unwrap import Words, program

RuleMatch = Literal["no", "maybe", "yes"]
"""`maybe`: it depends on a word that only the running shell knows."""
LETTERS = re.compile(r"-([a-zA-Z]+)")
SUBCOMMAND = re.compile(r"[a-z][a-z-]*")
ATTACHED = re.compile(r"^(--[\w-]+=|-\w(?=.))")
"""The option in `--request=POST` or `-XPOST`."""


SYNONYMS = {
    # Commas separate the meanings, and `|` the spellings of one. A spelling of several words needs them all.
    "chgrp": "-R|--recursive",
    "chmod": "-R|--recursive",
    "chown": "-R|--recursive",
    "cp": "-r|-R|--recursive, -f|--force",
    "curl": "-X|--request, -d|--data, -F|--form, -T|--upload-file, -k|--insecure, -o|--output",
    "docker": "rm|remove, -a|--all",
    "docker rm": "-f|--force",
    "docker run": "-v|--volume",
    "git": "-f|--force",
    "git add": "-A|--all",
    "git branch": "-d|--delete, -m|--move, -D|-d -f|--delete --force, -M|-m -f|--move --force",
    "git commit": "-n|--no-verify, -a|--all",
    "git push": "-f|--force|+*, -d|--delete|:*",
    "git rebase": "-i|--interactive",
    "git tag": "-d|--delete",
    "kill": "-9|-KILL|-SIGKILL|-s KILL",
    "kubectl": "-A|--all-namespaces, -n|--namespace",
    "ln": "-s|--symbolic, -f|--force",
    "mv": "-f|--force",
    "npm": "install|i|add, uninstall|un|remove|rm, -g|--global, -f|--force",
    "pip": "install|sync, -U|--upgrade, -e|--editable, -r|--requirement",
    "pnpm": "install|i, remove|rm|uninstall|un, -g|--global",
    "rm": "-r|-R|--recursive, -f|--force",
    "sed": "-i|--in-place",
}


def match_command(rule: str, words: Words) -> RuleMatch:
    """Matches a deny or ask rule against a command.

    It matches the rule's program under any path, its options in any place, order and spelling, and any further
    arguments.
    """
    first, *rest = words_of(rule)
    name, arguments = program(words[0]), words[1:]
    texts, names = [word.text for word in arguments], _spellings(name)
    if allows(rule, [words[0].text, *texts]) or allows(rule, [name, *texts]):
        return "yes"
    if not any(glob_match(each, first.rpartition("/")[2].lower()) for each in names):
        return "no"

    subcommand = rest[0] if rest and SUBCOMMAND.fullmatch(rest[0]) else ""
    meanings = _meanings(names[0], subcommand)
    for spellings in meanings:
        if any(_has_all(spelling.split(), texts, name) for spelling in spellings):
            texts += " ".join(spellings).split()
    has_options = _has_all([part for part in rest if part.startswith("-")], texts, name)
    operands = [
        next((spellings for spellings in meanings if part in spellings), [part])
        for part in rest
        if not part.startswith("-") and part != "*"
    ]
    if has_options and _has_in_order(operands, arguments, bool(subcommand), speculative=False):
        return "yes"
    possible = has_options or not all(word.known for word in arguments)
    return "maybe" if possible and _has_in_order(operands, arguments, bool(subcommand), speculative=True) else "no"


def _has_all(options: Sequence[str], texts: Sequence[str], name: str) -> bool:
    """Whether all the options are given. `-rf` is two options, except to `find`, whose options are words."""
    letters = {letter for text in texts if (run := LETTERS.match(text)) for letter in run[1]}
    return all(
        letters.issuperset(option[1:])
        if LETTERS.fullmatch(option) and name != "find"
        else any(_spells(text, option) for text in texts)
        for option in options
    )


def _spells(text: str, option: str) -> bool:
    """Whether a word spells an option.

    A long option may be abbreviated. But `--force` is an option of its own, not short for `--force-with-lease`.
    """
    name = text.partition("=")[0]
    shortened = name.startswith("--") and name != "--" and option.startswith(name) and not option.startswith(f"{name}-")
    return shortened or glob_match(text, option) or glob_match(name, option)


def _has_in_order(operands: list[list[str]], words: Words, subcommand: bool, speculative: bool) -> bool:
    """Whether the operands appear in order among the words.

    Only options and their values come before a subcommand. If `speculative`, an expansion may match anything.
    """
    matched, after_option = 0, False
    for word in words:
        if matched == len(operands) or (speculative and not word.known):
            return True
        value = ATTACHED.sub("", word.text)
        if any(glob_match(value, each) or (speculative and _may_expand_to(word, each)) for each in operands[matched]):
            matched += 1
        elif subcommand and not (matched or after_option or word.text.startswith(("-", "+"))):
            return False
        after_option = word.text.startswith("-") and "=" not in word.text
    return matched == len(operands)


def _may_expand_to(word: Word, text: str) -> bool:
    pattern = word.text
    return word.glob and (len(pattern) > 200 or (pattern.count("/") == text.count("/") and fnmatchcase(text, pattern)))


def _spellings(program: str) -> tuple[str, ...]:
    """Returns each name of a program, with the one in the table first."""
    if versioned := re.fullmatch(r"(python|pip)(3[\d.]*)?", program):
        return versioned[1], f"{versioned[1]}3", program
    return ("apt", "apt-get") if program in ("apt", "apt-get") else (program,)


def _meanings(program: str, subcommand: str) -> list[list[str]]:
    """Returns the groups of synonymous spellings for a program and its subcommand."""
    rows = (SYNONYMS[key] for key in (program, f"{program} {subcommand}") if key in SYNONYMS)
    return [meaning.split("|") for row in rows for meaning in row.split(", ")]
