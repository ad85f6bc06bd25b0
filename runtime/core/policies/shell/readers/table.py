"""The built-in table: programs that only read, with the options under which that is true.

An option that is not listed asks. So none is listed that writes, runs a program, follows links or names a file.
`options.parse` explains the notation.
"""

from typing import Literal, NamedTuple


class ProgramSpec(NamedTuple):
    """How a read-only program takes its operands, and the options that keep it read-only."""

    operands: Literal["text", "name", "contents"]
    """What it does with its operands: nothing on the disk, lists them, or reads them."""
    options: str = ""
    most: int | None = None
    """A further operand would be written to, or set."""
    mixed: bool = False
    """Options may follow operands. Elsewhere, BSD's version would take them for files."""


HEAD = "-0..9 -qv -nc# --lines# --bytes# --quiet"
SUM = ProgramSpec("contents", "-bt --tag")
GREP = """
    -0..9 -EFGPiyvwxclLoqsbHhnTZzaIUrR -ABCm# -e= --regexp= --extended-regexp --fixed-strings --perl-regexp
    --ignore-case --invert-match --word-regexp --line-regexp --count --files-with-matches --files-without-match
    --only-matching --quiet --silent --no-messages --byte-offset --with-filename --no-filename --line-number --null
    --text --recursive --line-buffered --after-context# --before-context# --max-count# --color? --colour?
    --include= --exclude= --exclude-dir= --binary-files= --no-group-separator
"""
RG_SELECTS = """
    -u. -gtT= --glob= --iglob= --type= --type-not= --hidden --no-ignore --no-ignore-vcs --max-depth# --max-filesize#
"""
RG = f"""
    {RG_SELECTS} -FPSUHINabcilnopqsvwx0 -ABCmM# -er= --regexp= --replace= --files --fixed-strings --pcre2 --smart-case
    --ignore-case --case-sensitive --multiline --multiline-dotall --with-filename --no-filename --line-number
    --no-line-number --count --count-matches --files-with-matches --files-without-match --only-matching --quiet
    --invert-match --word-regexp --line-regexp --text --heading --no-heading --column --vimgrep --json --stats --trim
    --null --pretty --no-messages --after-context# --before-context# --context# --max-count# --max-columns# --color=
    --sort= --sortr=
"""

READERS = {
    "awk": ProgramSpec("contents", "-Fv="),
    "base64": ProgramSpec("contents", "-d --decode -w#", most=1),
    "basename": ProgramSpec("text", "-a -s="),
    "cat": ProgramSpec("contents", "-AbeEnstTuv --number --show-all", mixed=True),
    "cksum": ProgramSpec("contents"),
    "cmp": ProgramSpec("contents", "-bls -n#"),
    "column": ProgramSpec("contents", "-tx -s= -c#"),
    "comm": ProgramSpec("contents", "-123"),
    "cut": ProgramSpec("contents", "-s -bcdf= --complement --delimiter= --fields= --characters="),
    "diff": ProgramSpec(
        "contents",
        """-abBciNpqrsuwy -UCW# --unified? --brief --recursive --new-file --side-by-side --suppress-common-lines
        --ignore-all-space --ignore-space-change --ignore-blank-lines --strip-trailing-cr --color?""",
        mixed=True,
    ),
    "dirname": ProgramSpec("text"),
    "du": ProgramSpec("name", "-abchkmsx -d# --max-depth# --apparent-size --summarize --human-readable --exclude="),
    "egrep": ProgramSpec("contents", GREP, mixed=True),
    "expand": ProgramSpec("contents", "-t#"),
    "false": ProgramSpec("text"),
    "fgrep": ProgramSpec("contents", GREP, mixed=True),
    "file": ProgramSpec("contents", "-bi --brief --mime --mime-type --mime-encoding"),
    "fold": ProgramSpec("contents", "-bs -w#"),
    "grep": ProgramSpec("contents", GREP, mixed=True),
    "head": ProgramSpec("contents", HEAD, mixed=True),
    "hexdump": ProgramSpec("contents", "-bcCdovx -ns#"),
    "id": ProgramSpec("text", "-ugGnr", most=0),
    "jq": ProgramSpec("contents", "-acejMCnrRsS --raw-output --compact-output --sort-keys --slurp --tab --indent#"),
    "ls": ProgramSpec(
        "name",
        """-1aAbBcCdfFgGhiklmnopqQrRsStuUvxX --all --almost-all --human-readable --recursive --reverse --directory
        --classify --full-time --group-directories-first --color? --sort= --time-style=""",
        mixed=True,
    ),
    "md5sum": SUM,
    "nl": ProgramSpec("contents", "-bns= -ivw#"),
    "nproc": ProgramSpec("text", "--all", most=0),
    "od": ProgramSpec("contents", "-abcdovx -At= -jN#"),
    "paste": ProgramSpec("contents", "-s -d="),
    "pwd": ProgramSpec("text", "-LP", most=0),
    "readlink": ProgramSpec("name", "-efmn"),
    "realpath": ProgramSpec("name", "-emsq"),
    "rev": ProgramSpec("contents"),
    "rg": ProgramSpec("contents", RG, mixed=True),
    "sed": ProgramSpec("contents", "-nErsuz -e= --quiet --silent --regexp-extended --expression="),
    "seq": ProgramSpec("text", "-w -s="),
    "sha1sum": SUM,
    "sha256sum": SUM,
    "sha512sum": SUM,
    "sleep": ProgramSpec("text"),
    "sort": ProgramSpec("contents", "-bdfghiMnrRsuVz -kt= --unique --reverse --numeric-sort --version-sort --key="),
    "stat": ProgramSpec("name", "-t -c= --format= --printf="),
    "tac": ProgramSpec("contents"),
    "tail": ProgramSpec("contents", HEAD, mixed=True),
    "tr": ProgramSpec("text", "-cCdst"),
    "tree": ProgramSpec("name", "-adfFhipsCn -L# -IP= --dirsfirst --noreport --prune --gitignore", mixed=True),
    "true": ProgramSpec("text"),
    "uname": ProgramSpec("text", "-amnoprsv", most=0),
    "uniq": ProgramSpec("contents", "-cdDiu -fsw# --count", most=1),
    "wc": ProgramSpec("contents", "-clLmw --lines --words --bytes --chars", mixed=True),
    "which": ProgramSpec("text", "-a"),
    "whoami": ProgramSpec("text", most=0),
    "xxd": ProgramSpec("contents", "-cgls#", most=1),
}

VERSIONED = """
    bash cc clang cmake curl g++ gcc git grep jq make node npm perl python python3 rg ruby sed tar
""".split()  # noqa: SIM905
"""`--version` alone only prints. Not so for cargo, go, yarn or pytest, which first load what the project names."""
PIP = {"list": "--format= --not-required --disable-pip-version-check", "show": "-f --files"}

GIVEN_FILES = {"cat", "egrep", "fgrep", "file", "grep", "head", "ls", "md5sum", "sha256sum", "stat", "tail", "wc"}
"""What `find -exec` and `xargs` may run: each takes any number of files after its other arguments."""

FIND_TESTS = {
    # How many values each takes.
    0: """( ) ! -a -and -not -o -or -depth -empty -executable -false -ls -mount -print -print0 -prune -quit -readable
        -true -writable -xdev""",
    1: """-amin -atime -cmin -ctime -group -iname -ipath -iregex -links -maxdepth -mindepth -mmin -mtime -name -newermt
        -path -perm -printf -regex -regextype -size -type -user -wholename""",
}

GIT_SUMMARIES = """
    -sz --stat? --shortstat --numstat --summary --name-only --name-status --raw --no-patch --quiet --compact-summary
"""
GIT_DIFFS = f"""
    {GIT_SUMMARIES} -puabwRW -UMC? --patch --unified? --color? --no-color --word-diff? --color-words? --diff-filter=
    --ignore-all-space --ignore-space-change --ignore-space-at-eol --ignore-blank-lines --no-renames --find-renames?
    --function-context --no-ext-diff --no-textconv --no-prefix --minimal --patience --histogram --binary --full-index
    --exit-code --check --relative
"""
GIT_COMMITS = """
    -0..9 -iE -n# --max-count# --skip# --all --branches? --tags? --remotes? --since= --after= --until= --before=
    --author= --committer= --grep= --merges --no-merges --first-parent --reverse --topo-order --date-order
    --left-right --ancestry-path --oneline --graph --decorate? --no-decorate --abbrev-commit --abbrev? --pretty?
    --format? --date= --parents
"""
GIT_REFS = "--contains --no-contains --merged --no-merged --points-at= --sort= --format= --color? --no-color"

GIT = {
    "blame": "-blstwfneMC -L= --date= --porcelain --line-porcelain",
    "branch": f"{GIT_REFS} -arv --all --remotes --verbose --list --show-current",
    "cat-file": "-ptse",
    "check-ignore": "-qv",
    "describe": "--tags --all --always --long --abbrev? --exact-match --contains --match=",
    "diff": f"{GIT_DIFFS} --cached --staged --merge-base",
    "grep": """-EFPGivwclLoqhHnIpW -ABC# -e= --cached --line-number --ignore-case --count --name-only --word-regexp
        --files-with-matches --extended-regexp --fixed-strings --heading --break --color? --no-color""",
    "log": f"{GIT_COMMITS} {GIT_DIFFS} -SG= --follow",
    "ls-files": "-cdmoistuz --cached --deleted --modified --others --ignored --exclude-standard --error-unmatch",
    "ls-tree": "-dlrtz --name-only --long",
    "merge-base": "--all --is-ancestor",
    "reflog": GIT_COMMITS,
    "remote": "-v --verbose",
    "rev-list": f"{GIT_COMMITS} --count",
    "rev-parse": "-q --verify --quiet --short? --abbrev-ref? --show-toplevel --git-dir --is-inside-work-tree",
    "shortlog": "-sne --all --no-merges --since= --until=",
    "show": f"{GIT_COMMITS} {GIT_DIFFS}",
    "show-ref": "--heads --tags",
    "stash list": "",
    "status": "-sbz -u? --short --branch --long --porcelain? --untracked-files? --ignored?",
    "tag": f"{GIT_REFS} -l -n? --list",
    "worktree list": "--porcelain",
}
