"""The other ways to spell a command, which a deny or ask rule must cover too."""

import re

SYNONYMS = {
    # Commas part the meanings, and bars the spellings of one. A spelling of several words needs them all.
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
    "pip": "-U|--upgrade, -e|--editable, -r|--requirement",
    "pnpm": "install|i, remove|rm|uninstall|un, -g|--global",
    "rm": "-r|-R|--recursive, -f|--force",
    "sed": "-i|--in-place",
}


def names(program: str) -> tuple[str, ...]:
    """Each name that it goes by, with the one in the table first."""
    if versioned := re.fullmatch(r"(python|pip)(3[\d.]*)?", program):
        return versioned[1], f"{versioned[1]}3", program
    return ("apt", "apt-get") if program in ("apt", "apt-get") else (program,)


def meanings(program: str, subcommand: str) -> list[list[str]]:
    """For each, its spellings."""
    rows = (SYNONYMS[key] for key in (program, f"{program} {subcommand}") if key in SYNONYMS)
    return [meaning.split("|") for row in rows for meaning in row.split(", ")]
