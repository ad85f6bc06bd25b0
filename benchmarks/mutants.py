"""Mutation testing of the reducer, `decide`, `pending` and the engine.

    python benchmarks/mutants.py [--sample N] [--only FILE] [pytest arguments]

A mutant negates a condition, drops an operand, a keyword of `replace` or a statement, or swaps an operator or a
constant. The tests are collected and traced once. Each mutant then gets a fork of that process, in which one
function's code is swapped, and the tests that reach its line run, quickest first. A failure or a hang kills it.
"""

import argparse
import ast
import copy
import gc
import importlib
import os
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol
from hypothesis import Phase, settings

ROOT = Path(__file__).resolve().parents[1]
TARGETS = "core/reducer.py", "core/transitions/*.py", "core/decide.py", "core/pending.py", "engine/[el]*.py"
SWAPS: dict[type, type] = {
    ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt,
    ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn, ast.NotIn: ast.In,
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult,
}  # fmt: skip


class Mutant(NamedTuple):
    path: Path
    function: ast.FunctionDef | ast.AsyncFunctionDef
    node: Any
    change: ast.AST

    def __str__(self) -> str:
        old, new = (ast.unparse(node).replace("\n", " ") for node in (self.node, self.change))
        return f"{self.path.name} {self.function.name}: {old} -> {new}"

    def install(self) -> None:
        """Swap the function's code, so that every name that is bound to it sees the mutant."""
        mutated = copy.deepcopy(self.function, {id(self.node): ast.copy_location(self.change, self.node)})
        module = compile(ast.fix_missing_locations(ast.Module([mutated], [])), self.path, "exec")
        code = next(c for c in module.co_consts if isinstance(c, CodeType) and c.co_name == mutated.name)
        found = importlib.import_module(
            ".".join(self.path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        )
        owners = [found, *(value for value in vars(found).values() if isinstance(value, type))]
        for owner in owners:
            value = vars(owner).get(mutated.name)
            value = value.fget if isinstance(value, property) else value
            if isinstance(value, FunctionType) and value.__code__.co_firstlineno == code.co_firstlineno:
                value.__code__ = code
                return
        raise LookupError(self)


def changes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield what may stand in for a node."""
    match node:
        case ast.If(test, body, orelse):
            yield ast.If(ast.UnaryOp(ast.Not(), test), body, orelse)
        case ast.IfExp(_, body, orelse):
            yield from (body, orelse)
        case ast.BoolOp(op, values):
            for at in range(len(values)):
                rest = values[:at] + values[at + 1 :]
                yield ast.BoolOp(op, rest) if len(rest) > 1 else rest[0]
        case ast.Compare(left, ops, rest):
            for at, comparison in enumerate(ops):
                yield ast.Compare(left, [*ops[:at], SWAPS[type(comparison)](), *ops[at + 1 :]], rest)
        case ast.BinOp(left, operator, right) if type(operator) in SWAPS:
            yield ast.BinOp(left, SWAPS[type(operator)](), right)
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield ast.Constant(value + 1)
        case ast.Call(ast.Name("replace"), arguments, keywords):
            for at in range(len(keywords)):
                yield ast.Call(node.func, arguments, keywords[:at] + keywords[at + 1 :])
        case ast.Expr(ast.Call() | ast.Await()) | ast.AugAssign() | ast.Assign([ast.Attribute()]) | ast.Raise():
            yield ast.Pass()


def mutants() -> Iterator[Mutant]:
    """Yield every mutant of every function and method in the targets."""
    for path in sorted(path for target in TARGETS for path in (ROOT / "runtime").glob(target)):
        for top in ast.parse(path.read_text()).body:
            for function in top.body if isinstance(top, ast.ClassDef) else [top]:
                if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
                    for node in (node for statement in function.body for node in ast.walk(statement)):
                        yield from (Mutant(path, function, node, change) for change in changes(node))


def passes(item: pytest.Item) -> bool:
    """Run one test."""
    return not any(report.failed for report in runtestprotocol(item, log=False))


class Runner:
    """A pytest plugin that runs the tests once for each mutant."""

    def __init__(self, chosen: list[Mutant]) -> None:
        self.mutants = chosen
        self.lines: dict[pytest.Item, set[tuple[str, int]]] = {}
        self.seconds: dict[pytest.Item, float] = {}

    def pytest_sessionstart(self) -> None:
        settings.register_profile("mutants", settings(), phases=[Phase.generate], report_multiple_bugs=False)
        settings.load_profile("mutants")

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item in session.items:
            self.trace(item)
        gc.freeze()
        killed: Counter[bool] = Counter()
        for mutant in self.mutants:
            killed[dead := self.kills(mutant)] += 1
            if not dead:
                print(mutant, flush=True)
        print(f"{killed[True]} of {killed.total()} mutants were killed. The survivors are above.")
        return True

    def trace(self, item: pytest.Item) -> None:
        """Note the lines that a test reaches, and how long it takes. A slow test is taken to reach them all."""
        files, start = {str(mutant.path) for mutant in self.mutants}, time.process_time()
        if hasattr(getattr(item, "obj", None), "hypothesis") or item.path.name == "test_machine.py":
            self.seconds[item] = 5
            return
        lines = self.lines[item] = set()

        def note(frame: FrameType, *_: object) -> Any:
            if frame.f_code.co_filename not in files:
                return None
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return note

        sys.settrace(note)
        passed = passes(item)
        sys.settrace(None)
        if not passed:
            pytest.exit(f"{item.nodeid} fails with no mutant.")
        self.seconds[item] = time.process_time() - start

    def kills(self, mutant: Mutant) -> bool:
        """Say whether some test fails or hangs under the mutant."""
        span = {(str(mutant.path), line) for line in range(mutant.node.lineno, mutant.node.end_lineno + 1)}
        items = sorted(
            (item for item in self.seconds if span & self.lines.get(item, span)), key=self.seconds.__getitem__
        )
        if child := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status == 2:
                pytest.exit(f"This mutant could not be installed: {mutant}")
            return status != 0
        status = 2
        try:
            mutant.install()
            status = 1
            pytest.Function.repr_failure = lambda *_: ""  # type: ignore[method-assign,assignment]
            for item in items:
                signal.alarm(int(2 + 4 * self.seconds[item]))
                if not passes(item):
                    break
            else:
                status = 0
        finally:
            os._exit(status)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sample", type=int, help="try so many mutants, picked with a fixed seed")
    parser.add_argument("--only", type=Path, help="try the survivors in this output of an earlier run")
    options, tests = parser.parse_known_args()
    chosen = list(mutants())
    if options.only:
        survivors = set(options.only.read_text().splitlines())
        chosen = [mutant for mutant in chosen if str(mutant) in survivors]
    if options.sample:
        chosen = random.Random(0).sample(chosen, options.sample)
    return pytest.main(["-qq", "-s", *(tests or ["tests/core", "tests/engine"])], [Runner(chosen)])


if __name__ == "__main__":
    sys.exit(main())
